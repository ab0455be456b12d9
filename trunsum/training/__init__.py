"""The parts of training that need torch but not fairseq: initial weights, flat parameter buffers,
batch shape bucketing and CUDA graphs.
"""

"""Training data, independent of fairseq.

- `manifest`, `readers` and `yaml_node` read the user's corpora.
- `prepared`, `lexicon` and `embeddings` are the formats that `trunsum-preprocess` writes.
- `batching` and `noise` turn prepared pairs into epochs and batches.
"""

"""Stored models: their metadata, model directories, and fairseq's checkpoints."""

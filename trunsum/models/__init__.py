"""The Transformer: its config, layers, pointer and state dict. Nothing here imports fairseq."""

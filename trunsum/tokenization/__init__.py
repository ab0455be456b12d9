"""Text to token ids and back: tokenizers, the vocabulary, and control tokens."""

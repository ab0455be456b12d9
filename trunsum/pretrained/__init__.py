"""Hugging Face models: loading them, importing them as model directories, and exporting back."""

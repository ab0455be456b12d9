"""Prompting a causal language model, local or on an endpoint, for one line of output at a time."""

"""Score outputs against references in any script, with confidence intervals and paired tests.

`scorer.Scorer` is the entry point. `metric` defines the interface of a metric, and `metrics/`
holds the implementations and the list of them. Only BERTScore and LaSE import torch, when used.
"""

"""`trunsum-preprocess clean`: turn raw articles into a deduplicated headline corpus.

`run` drives three passes over the articles, which normalize, filter and write them. Similar
articles are assigned to the same split, so that no held-out article leaks into training.
"""

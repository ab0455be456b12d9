"""Generation: from requests to scored hypotheses, on either engine.

`api` and fairseq's commands build `GenerationRequest`s and pass them to a `Generator`, which builds
each input with a `SourceBuilder` and runs the search on an `Engine`. Only `api` then reorders the
hypotheses, with `reranking`.
"""

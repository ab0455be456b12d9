"""Initial embeddings for a model, from fastText vectors.

`fasttext` trains or reads the vectors, `words` converts word vectors to piece vectors, `matrix`
fits them to the model's width and scale, and `build` runs those steps.
"""

"""Extractive methods, which select text from the source and need no trained model.

`lead` is the baseline of `trunsum lead`. The other modules implement `trunsum explain`: `articles`,
`prices` and `dates` read its input, `theme` and `explanation` select a sentence for each price
move, and `report` and `plot` present the result.
"""

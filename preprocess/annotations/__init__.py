"""`trunsum-preprocess annotations`: build a test set from headlines that annotators have scored.

`sample` writes a sheet for each annotator, and `collect` turns the filled sheets into a test set.
The method is that of section 3 of the CMHG paper.
"""

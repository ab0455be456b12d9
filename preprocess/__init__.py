"""Data preprocessing, from web pages and raw corpora to prepared training data.

This directory is installed as the package `trunsum_preprocess`, and provides the command
`trunsum-preprocess`. Its modules import each other with relative imports.
"""

"""Argument parsers and handlers of the `trunsum-preprocess` subcommands, which `cli` lists.

A handler imports its implementation only when it runs, so that `--help` starts quickly.
"""

"""The `trunsum` command.

`main` lists the subcommands. Each of the other modules defines one, or a group of related ones,
except for `runner` and `io`, which `trunsum-preprocess` shares. `trunsum --help` imports all of
these modules, so they import torch, NumPy and other slow libraries only inside functions.
"""

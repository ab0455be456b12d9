"""The steps of `trunsum train`, in `run`.

The recipes share its directory locks, and its checks of the inputs of a resumed run.
"""

"""Compare several systems on one test set, for `trunsum compare`.

`systems` scores them. `table`, `plot` and `page` render the result as Markdown, PNG and HTML, and
`outputs` decides which files may be written.
"""

"""Files: reading users' text and tables, and writing atomically in versioned formats.

`records` is the entry point for input. A new input format is a module like `parquet`, with an
entry in the table of `formats`, and a case in `records.read_records` and `read_full_records`.
"""

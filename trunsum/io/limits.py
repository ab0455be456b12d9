"""Size limits on input: far above real use, and low enough to fail before memory runs out."""

from trunsum.errors import UserError

MAX_RECORD_CHARACTERS = 16_000_000
MAX_HEADER_CHARACTERS = 100_000
MAX_LOADED_CHARACTERS = 200_000_000  # a JSON array or a WMT test set, which is held in memory

# `score` and `compare` load their files into memory.
MAX_SCORED_TEXTS = 5_000_000
MAX_SCORED_CHARACTERS = 500_000_000
MAX_SCORED_TEXT_CHARACTERS = 1_000_000  # chrF keeps six n-grams per character in memory
MAX_ROUGE_TOKENS = 50_000  # ROUGE-L's time is proportional to the product of two texts' lengths

MAX_YAML_CHARACTERS = 1_000_000
MAX_YAML_DEPTH = 50
MAX_YAML_VALUES = 100_000

# Workbooks and Parquet are decompressed in large blocks, so their declared sizes are checked first.
MAX_COMPRESSION_RATIO = 100  # text compresses 3 to 20 times
SMALL_WORKBOOK_BYTES = 8_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000
SMALL_PARQUET_COLUMN_BYTES = 64_000_000

# Excel's limits.
MAX_SHEET_ROWS = 1_048_576
MAX_CELL_UTF16_UNITS = 32_767


def build_limit_error(location: str, limit: int, unit: str = "characters") -> UserError:
    """Return the error to raise when the input at `location` exceeds `limit`, counted in `unit`."""
    return UserError(f"{location}: over the limit of {limit:,} {unit}")


def check_compression_ratio(
    location: str, compressed_bytes: int, uncompressed_bytes: int, exempt_bytes: int
) -> None:
    """Raise UserError over `MAX_COMPRESSION_RATIO`, if `uncompressed_bytes > exempt_bytes`."""
    if uncompressed_bytes > max(exempt_bytes, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise UserError(
            f"{location}: {compressed_bytes:,} bytes decompress to {uncompressed_bytes:,}, "
            f"over the limit of {MAX_COMPRESSION_RATIO} times; "
            "if the data is real, save it as CSV or JSON Lines"
        )

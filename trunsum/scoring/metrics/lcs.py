"""Longest common subsequences (LCS) of tokens, for ROUGE-L and ROUGE-Lsum.

rouge-score fills a table with one Python object per pair of tokens. Here a column of that table is
the bits of one integer (Hyyrö 2004): bit i is 0 if reference token i lengthens the LCS. The
reference is processed in blocks, so memory is proportional to the hypothesis's length. Libraries
of string distances break ties differently from rouge-score, which changes ROUGE-Lsum.
"""

from collections.abc import Iterator, Sequence

_BLOCK_SIZE = 4096  # reference tokens
_SEPARATOR = ""  # precedes each reference sentence; its bit is always 0, which absorbs a carry
_REVERSED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

Tokens = Sequence[str]


def compute_lcs_length(hypothesis: Tokens, reference: Tokens) -> int:
    """Return the length of the LCS of two sequences of non-empty tokens."""
    carries, length = bytearray(len(hypothesis)), 0
    for start in range(0, len(reference), _BLOCK_SIZE):
        block = reference[start : start + _BLOCK_SIZE]
        if columns := _compute_columns([hypothesis], block, carries):
            length += len(block) - columns[-1].bit_count()
    return length


def iter_union_lcs(hypothesis: Sequence[Tokens], reference: Sequence[Tokens]) -> Iterator[str]:
    """Yield each reference token that is in the LCS of its sentence and any hypothesis sentence.

    The order is unspecified. Among equally long subsequences, the choice is rouge-score's.
    """
    tokens = [token for sentence in reference if sentence for token in (_SEPARATOR, *sentence)]
    hypothesis_length = sum(map(len, hypothesis))
    starts = range(0, len(tokens), _BLOCK_SIZE)
    # Only each block's incoming carries are stored. Its columns are recomputed for backtracking.
    carries_by_block = [bytearray(hypothesis_length)]
    for start in starts[:-1]:
        carries_by_block.append(carries_by_block[-1].copy())
        _compute_columns(hypothesis, tokens[start : start + _BLOCK_SIZE], carries_by_block[-1])
    cursor_carries = bytearray(hypothesis_length)
    for start in reversed(starts):
        end = start + _BLOCK_SIZE
        block = tokens[start:end]
        columns = _compute_columns(hypothesis, block, carries_by_block.pop())
        ends_sentence = end >= len(tokens) or tokens[end] == _SEPARATOR
        yield from _backtrack_block(hypothesis, block, columns, ends_sentence, cursor_carries)


def _compute_columns(hypothesis: Sequence[Tokens], block: Tokens, carries: bytearray) -> list[int]:
    """Return the column of each hypothesis token, and update its entry in `carries`."""
    width, masks = len(block), _build_token_masks(block)
    token_bits = (1 << width) - 1 - masks.get(_SEPARATOR, 0)
    columns: list[int] = []
    for sentence in hypothesis:
        column = token_bits
        for index, token in enumerate(sentence, len(columns)):
            if token in masks or carries[index]:
                matches = column & masks.get(token, 0)
                total = column + matches + carries[index]
                carries[index] = total >> width
                column = (total | (column ^ matches)) & token_bits
            columns.append(column)
    return columns


def _backtrack_block(
    hypothesis: Sequence[Tokens],
    block: Tokens,
    columns: list[int],
    ends_sentence: bool,
    carries: bytearray,
) -> Iterator[str]:
    """Yield the tokens of `block` that are in an LCS. This consumes `columns`.

    Each reference sentence has one cursor bit, which starts at its last token. For each hypothesis
    token, from the last, a cursor skips the tokens that neither match nor lengthen the LCS. Bits
    are in reverse order, so that one addition advances every cursor.

    Args:
        hypothesis: The tokens of each sentence.
        block: Consecutive reference tokens and separators.
        columns: From `_compute_columns`.
        ends_sentence: Whether the last token of `block` is the last of its sentence.
        carries: For each hypothesis token, whether a cursor enters from the following block. It is
            updated for the preceding block.
    """
    block = block[::-1]
    width, masks = len(block), _build_token_masks(block)
    all_bits = (1 << width) - 1
    initial_cursors = (masks.get(_SEPARATOR, 0) << 1 | ends_sentence) & all_bits
    union = 0
    for sentence in reversed(hypothesis):
        cursors = initial_cursors
        for token in reversed(sentence):
            matches = masks.get(token, 0)
            skipped = _reverse_bits(columns.pop(), width) & ~matches
            total = skipped + cursors + carries[len(columns)]
            carries[len(columns)] = total >> width
            cursors = total & (all_bits ^ skipped)
            union |= cursors & matches
            cursors += cursors & matches  # a matched token is consumed
    return (token for index, token in enumerate(block) if union >> index & 1)


def _build_token_masks(block: Tokens) -> dict[str, int]:
    """Return, for each distinct token, an integer with bit i set if `block[i]` is that token."""
    masks: dict[str, int] = {}
    for index, token in enumerate(block):
        masks[token] = masks.get(token, 0) | 1 << index
    return masks


def _reverse_bits(value: int, width: int) -> int:
    data = value.to_bytes((width + 7) // 8, "little").translate(_REVERSED_BYTES)
    return int.from_bytes(data, "big") >> (-width % 8)

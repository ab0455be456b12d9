"""`encode_pieces MODEL THREADS TEXT PIECES`: a parallel spm_encode, which the wheel lacks."""

import itertools
import sys
from pathlib import Path

from sentencepiece import SentencePieceProcessor


def main(model: str, threads: str, text: str, pieces: str) -> None:
    tokenizer = SentencePieceProcessor(model_file=model, num_threads=int(threads), out_type=str)
    with Path(text).open(encoding="utf-8") as lines, Path(pieces).open("w") as output:
        while chunk := [line.rstrip("\n") for line in itertools.islice(lines, 10_000)]:
            output.writelines(" ".join(row) + "\n" for row in tokenizer.encode(chunk))


if __name__ == "__main__":
    main(*sys.argv[1:])

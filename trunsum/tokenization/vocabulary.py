"""The model's vocabulary: a tokenizer, a mapping of its ids, and control tokens."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from trunsum.errors import UserError
from trunsum.io.stored import check_keys
from trunsum.runtime.memory import is_address_space_capped
from trunsum.text.languages import find_matching_code
from trunsum.text.normalize import normalize_text, to_nfc_line
from trunsum.tokenization.encoder import Encoder, TokenizerExtension
from trunsum.tokenization.fairseq_tokenizer import FairseqTokenizer
from trunsum.tokenization.prompts import Prompts, add_instructions
from trunsum.tokenization.special_tokens import (
    BOS,
    EOS,
    LENGTH_TOKENS,
    PAD,
    SPECIAL_TOKENS,
    UNK,
    get_length_token,
)
from trunsum.tokenization.tokenizers import SentencePiece, Tokenizer, open_tokenizer

if TYPE_CHECKING:
    import numpy as np

TASK_TOKENS = {
    "translate": "<Trans>",
    "summarize": "<Summary>",
    "refine": "<Refine>",
    "denoise": "<Denoise>",
}
FIXED_CONTROLS = (*TASK_TOKENS.values(), *LENGTH_TOKENS)
MAX_TOKENS = 512

TOKENIZER_FILE = "tokenizer.model"
VOCABULARY_FILE = "vocabulary.json"
SENTENCEPIECE, HUGGINGFACE, FAIRSEQ = "sentencepiece", "huggingface", "fairseq"  # tokenizer types
# In a template, an imported model's own tokens for the source and the output language.
SOURCE_CODE, TARGET_CODE = "<lang:{source}>", "<lang:{language}>"
PROMPT = "{prompt}"  # in T5's template, instead of the task and language tokens

_TOKENIZER_FILES = {
    SENTENCEPIECE: TOKENIZER_FILE,
    HUGGINGFACE: "tokenizer.zip",
    FAIRSEQ: "tokenizer.zip",
}
_TOKENIZER_LOADERS: dict[str, Callable[[bytes], Tokenizer]] = {
    SENTENCEPIECE: SentencePiece,
    HUGGINGFACE: open_tokenizer,
    FAIRSEQ: FairseqTokenizer,
}
_REQUIRED_KEYS = "tokenizer", "tokenizer_sha256", "template", "size", "controls", "model_ids"
_REQUEST_TEMPLATE = ("{task}", "<2{language}>", "{length}")
_SIZE_MULTIPLE = 8  # tensor cores need the output projection's size to be a multiple of this
_C0_CONTROL = re.compile(rb"[\x00-\x1f]")


class Direction(NamedTuple):
    """A task and an output language. Only some imported models use the source language."""

    task: str
    language: str
    source: str | None = None

    @classmethod
    def from_corpus(cls, task: str, source: str, target: str) -> Self:
        """Return a corpus's direction. A refiner's input is a draft in the target language."""
        return cls(task, target, target if task == "refine" else source)


class ParsedSource(NamedTuple):
    direction: Direction
    text_ids: list[int]


def build_refiner_input(draft_ids: list[int], text_ids: list[int]) -> list[int]:
    """Join a draft and its source text. The draft comes first, so truncation spares it."""
    return [*draft_ids, EOS, *text_ids]


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """The model's ids: special tokens, the tokenizer's pieces, control tokens, then filler.

    No text encodes to a control token.

    Attributes:
        tokenizer_model: The serialized tokenizer.
        model_ids: The model's id for each of the tokenizer's ids.
        controls: The id of each control token.
        size: The number of ids, including filler.
        template: The tokens of a model input, with placeholders such as "{task}" and "{text}".
        tokenizer_type: `SENTENCEPIECE`, `HUGGINGFACE` or `FAIRSEQ`.
        forced_prefix: The tokens that every output starts with.
        extensions: Additional tokenizers, for scripts that the main one encodes badly.
        prompts: The text for `PROMPT`: the original's prefixes, or once fine-tuned, instructions.
    """

    tokenizer_model: bytes
    model_ids: list[int]
    controls: dict[str, int]
    size: int
    template: Sequence[str] = (*_REQUEST_TEMPLATE, "{text}", "</s>")
    tokenizer_type: str = SENTENCEPIECE
    forced_prefix: Sequence[str] = ()
    extensions: Sequence[TokenizerExtension] = ()
    prompts: Prompts = field(default_factory=dict)

    # Construction

    @classmethod
    def build(cls, tokenizer_model: bytes, languages: Iterable[str]) -> Self:
        """Renumber any sentencepiece model as fairseq expects, and add the control tokens."""
        tokenizer = SentencePiece(tokenizer_model)
        processor = tokenizer.processor
        special_ids = {processor.bos_id(): BOS, processor.pad_id(): PAD, processor.eos_id(): EOS}
        model_ids, size = [], len(SPECIAL_TOKENS)
        for piece_id, piece_bytes in enumerate(tokenizer.token_bytes):
            model_ids.append(size if piece_bytes else special_ids.get(piece_id, UNK))
            size += bool(piece_bytes)
        return cls(tokenizer_model, model_ids, {}, size).with_languages(languages)

    def with_languages(self, languages: Iterable[str], sources: Iterable[str] = ()) -> Self:
        """Add the missing control tokens for output `languages` and `sources`.

        Existing ids do not change, and new tokens use filler ids first.
        """
        controls, template, languages = dict(self.controls), list(self.template), sorted(languages)
        if PROMPT in template:
            prompts = add_instructions(self.prompts if self.has_task_token else {}, languages)
            placeholders, required = ["{length}"], list(LENGTH_TOKENS)
        else:
            prompts, placeholders = {}, list(_REQUEST_TEMPLATE)
            required = [*FIXED_CONTROLS, *(f"<2{code}>" for code in languages)]
        if not self.has_task_token:
            text_index = template.index("{text}")
            template[text_index:text_index] = placeholders
        for code in sorted({*languages, *(sources if self.has_source_language_token else ())}):
            token = TARGET_CODE.format(language=code)
            if token in controls:  # a stored alias keeps its id, even if the best match changes
                continue
            if original_code := self.original_codes and find_matching_code(
                code, self.original_codes
            ):
                controls[token] = controls[TARGET_CODE.format(language=original_code)]
            elif self.original_codes:
                required.append(token)
        missing = [token for token in required if token not in controls]
        ids, size = self._allocate_ids(len(missing))
        controls |= zip(missing, ids, strict=True)
        return replace(
            self, controls=controls, size=size, template=tuple(template), prompts=prompts
        )

    def with_extension(self, model: bytes, characters: str) -> Self:
        """Add a sentencepiece `model` that encodes `characters`. Only new pieces get new ids."""
        pieces, ids = SentencePiece(model).token_bytes, {b"": UNK} | self.encoder.ids_by_bytes
        missing = [piece for piece in dict.fromkeys(pieces) if piece not in ids]
        new_ids, size = self._allocate_ids(len(missing))
        ids |= zip(missing, new_ids, strict=True)
        extension = TokenizerExtension(model, [ids[piece] for piece in pieces], characters)
        return replace(self, extensions=(*self.extensions, extension), size=size)

    def trim(self, used_ids: Iterable[int]) -> Self:
        """Keep only `used_ids`, control tokens, and the single bytes that can encode other text."""
        byte_ids = (index for index, piece in enumerate(self.token_bytes) if len(piece) == 1)
        kept_ids = sorted({*range(UNK + 1), *used_ids, *byte_ids, *self.controls.values()})
        new_ids = {old_id: new_id for new_id, old_id in enumerate(kept_ids)}

        def map_ids(ids: list[int]) -> list[int]:
            return [new_ids.get(index, UNK) for index in ids]

        return replace(
            self,
            model_ids=map_ids(self.model_ids),
            controls={token: new_ids[index] for token, index in self.controls.items()},
            size=len(kept_ids) + -len(kept_ids) % _SIZE_MULTIPLE,
            extensions=tuple(replace(e, model_ids=map_ids(e.model_ids)) for e in self.extensions),
        )

    def _allocate_ids(self, count: int) -> tuple[range, int]:
        """Return `count` unused ids, and the vocabulary size that includes them."""
        used = self.model_ids, self.controls.values(), *(e.model_ids for e in self.extensions)
        start = max(UNK, *chain(*used)) + 1
        end = start + count
        return range(start, end), self.size if end <= self.size else end + -end % _SIZE_MULTIPLE

    # Serialization

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the vocabulary of prepared data or of a model directory."""
        path = Path(directory, VOCABULARY_FILE)
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from error
        stored = check_keys(
            stored, str(path), _REQUIRED_KEYS, ("opening", "supplements", "prompts")
        )
        if not (name := _TOKENIZER_FILES.get(str(stored["tokenizer"]))):
            raise UserError(f"{path} needs a {stored['tokenizer']} tokenizer: upgrade trunsum")
        tokenizer_model = Path(directory, name).read_bytes()
        if stored["tokenizer_sha256"] != hashlib.sha256(tokenizer_model).hexdigest():
            raise UserError(f"{path} was not made for the {name} beside it")
        try:
            extensions = tuple(
                TokenizerExtension(base64.b64decode(e["model"]), e["model_ids"], e["characters"])
                for e in stored.get("supplements", ())
            )
            template, forced_prefix = tuple(stored["template"]), tuple(stored.get("opening", ()))
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from error
        return cls(
            tokenizer_model=tokenizer_model,
            model_ids=stored["model_ids"],
            controls=stored["controls"],
            size=stored["size"],
            template=template,
            tokenizer_type=stored["tokenizer"],
            forced_prefix=forced_prefix,
            extensions=extensions,
            prompts=stored.get("prompts", {}),
        )

    def save(self, directory: Path) -> None:
        Path(directory, _TOKENIZER_FILES[self.tokenizer_type]).write_bytes(self.tokenizer_model)
        Path(directory, VOCABULARY_FILE).write_text(json.dumps(self.to_dict()) + "\n")

    def to_dict(self) -> dict[str, Any]:
        """Return the content of vocabulary.json. Every key is hashed into `fingerprint`."""
        extensions = [
            {
                "model": base64.b64encode(extension.model).decode(),
                "model_ids": extension.model_ids,
                "characters": extension.characters,
            }
            for extension in self.extensions
        ]
        optional = {
            "opening": self.forced_prefix,
            "supplements": extensions,
            "prompts": self.prompts,
        }
        return {
            "tokenizer": self.tokenizer_type,
            "tokenizer_sha256": hashlib.sha256(self.tokenizer_model).hexdigest(),
            "template": self.template,
            "size": self.size,
            "controls": self.controls,
            "model_ids": self.model_ids,
            **{key: value for key, value in optional.items() if value},
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal only for vocabularies in which every id has the same meaning."""
        return hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).hexdigest()[:16]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields: a worker process builds its own tokenizers."""
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    # Tokens

    def __len__(self) -> int:
        return self.size

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """Each id's UTF-8, which may be part of a character. It is empty if the id is not text."""
        token_bytes, tokenizer = self.encoder.get_token_bytes(self.size), self.encoder.parts[0][0]
        if isinstance(tokenizer, FairseqTokenizer) and not self.extensions:
            token_bytes[UNK] = tokenizer.unknown_bytes
        return token_bytes

    @cached_property
    def token_character_counts(self) -> list[int]:
        """For each id, the number of characters that start in it."""
        return [sum(byte >> 6 != 2 for byte in piece) for piece in self.token_bytes]

    @cached_property
    def symbols(self) -> list[str]:
        """A distinct name for each id."""
        names = {index: token for token, index in reversed(self._ids_by_token.items())}
        used_names = set(self._ids_by_token)
        for tokenizer, model_ids in self.encoder.parts:
            for index, name in zip(model_ids, tokenizer.names, strict=False):
                if index not in names:
                    # An imported tokenizer may have "<2en>" as an ordinary piece.
                    names[index] = f"{name}#{index}" if name in used_names else name
                    used_names.add(name)
        return [names.get(index, f"<filler#{index}>") for index in range(self.size)]

    @property
    def control_ids(self) -> list[int]:
        return sorted(self._control_id_set)

    @property
    def mask_id(self) -> int:
        """The id that replaces a span in denoising. Byte fallback leaves <unk> unused."""
        return self.controls.get("<mask>", UNK)

    @cached_property
    def banned_ids(self) -> list[int]:
        """The ids that a search must not emit: not text, or would break a line or a TSV row."""
        # BART was trained to start its output with <s>, and fairseq's search does not ban it.
        allows_bos = "<s>" in self.template or self.tokenizer_type == FAIRSEQ
        allowed = {EOS, BOS} if allows_bos and not self.has_task_token else {EOS}
        return [
            index
            for index, piece in enumerate(self.token_bytes)
            if index not in allowed and (not piece or _C0_CONTROL.search(piece))
        ]

    @cached_property
    def languages(self) -> list[str]:
        """The output languages that have a control token or a prompt."""
        if self.prompts:
            return sorted(set().union(*self.prompts.values()))
        return sorted(token[2:-1] for token in self.controls if token.startswith("<2"))

    @cached_property
    def original_codes(self) -> list[str]:
        """The codes of an imported model's own language tokens, without aliases."""
        codes = {i: t[6:-1] for t, i in reversed(self.controls.items()) if t.startswith("<lang:")}
        return sorted(codes.values())

    @property
    def has_task_token(self) -> bool:
        """False for an imported model until it is fine-tuned. A T5's is then an instruction."""
        return "{length}" in self.template

    @property
    def is_trimmed(self) -> bool:
        token_bytes = self.encoder.parts[0][0].token_bytes
        return any(
            piece and i == UNK for piece, i in zip(token_bytes, self.model_ids, strict=False)
        )

    @property
    def has_source_language_token(self) -> bool:
        return SOURCE_CODE in self.template

    @cached_property
    def _control_id_set(self) -> set[int]:
        return set(self.controls.values())

    @cached_property
    def _ids_by_token(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(SPECIAL_TOKENS)} | self.controls

    # Text to ids, and back

    @cached_property
    def encoder(self) -> Encoder:
        tokenizer = _TOKENIZER_LOADERS[self.tokenizer_type](self.tokenizer_model)
        return Encoder(tokenizer, self.model_ids, self.extensions)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Normalize each text and return its ids, without control tokens or </s>."""
        # sentencepiece aborts the process if it cannot start a thread.
        thread_count = 1 if is_address_space_capped() else min(len(texts), 8) or 1
        return self.encode_normalized([normalize_text(text) for text in texts], thread_count)

    def encode_normalized(
        self, texts: list[str], thread_count: int = 1, as_target: bool = False
    ) -> list[list[int]]:
        """Encode normalized texts. `as_target` selects Marian's target-side tokenizer."""
        return self.encoder.encode(texts, thread_count, as_target)

    def decode(self, ids: Iterable[int]) -> str:
        """Return one NFC line, omitting incomplete characters and ids that are not text."""
        token_bytes = self.token_bytes
        return to_nfc_line(b"".join([token_bytes[index] for index in ids]).decode(errors="ignore"))

    # Model inputs

    def build_source_ids(
        self,
        text_ids: "Sequence[int] | np.ndarray",
        direction: Direction,
        limit: int = MAX_TOKENS,
        length: int | None = None,
    ) -> list[int]:
        """Return a model input of at most `limit` ids: the truncated text between its affixes."""
        prefix, suffix = self.get_source_affixes(direction, length)
        token_budget = limit - len(prefix) - len(suffix)
        if token_budget < 1:
            raise UserError(f"a limit of {limit} tokens leaves no room beside the control tokens")
        truncated = text_ids[:token_budget]
        return [
            *prefix,
            *(truncated.tolist() if hasattr(truncated, "tolist") else truncated),
            *suffix,
        ]

    def parse_source_ids(self, source_ids: list[int]) -> ParsedSource:
        """Invert `build_source_ids`, for a vocabulary that has task tokens."""
        controls = [self.symbols[index] for index in self._control_id_set.intersection(source_ids)]
        has_length = any(token in LENGTH_TOKENS for token in controls)
        if self.prompts:
            for direction, ids in self.prompt_ids.items():
                if source_ids[: len(ids)] == ids:
                    return ParsedSource(direction, source_ids[len(ids) + has_length : -1])
        task = next(task for task, token in TASK_TOKENS.items() if token in controls)
        language = next(token[2:-1] for token in controls if token.startswith("<2"))
        template = [part for part in self.template if has_length or part != "{length}"]
        start = template.index("{text}")
        end = len(source_ids) - len(template[start + 1 :])
        source_language = None
        if self.has_source_language_token:
            index = template.index(SOURCE_CODE)
            token_id = source_ids[index if index < start else index - len(template)]
            source_language = self.symbols[token_id][6:-1]
        return ParsedSource(Direction(task, language, source_language), source_ids[start:end])

    def get_source_affixes(
        self, direction: Direction, length: int | None = None
    ) -> tuple[list[int], list[int]]:
        """Return the ids before and after a source text. `length` requests that many characters."""
        key = direction, "" if length is None else get_length_token(length)
        if key not in self._affix_cache:  # a loader calls this for every pair
            self._affix_cache[key] = self._build_affixes(*key)
        return self._affix_cache[key]

    @cached_property
    def prompt_ids(self) -> dict[Direction, list[int]]:
        return {
            Direction(task, language): self.encode([prompt])[0]
            for task, by_language in self.prompts.items()
            for language, prompt in by_language.items()
        }

    def get_forced_prefix_ids(self, language: str) -> list[int]:
        return [self._ids_by_token[token.format(language=language)] for token in self.forced_prefix]

    def _build_affixes(
        self, direction: Direction, length_token: str
    ) -> tuple[list[int], list[int]]:
        if self.has_task_token and direction.language not in self.languages:
            raise UserError(
                f"the vocabulary has no output language {direction.language!r}, "
                f"only {', '.join(self.languages)}"
            )
        values = {
            "task": TASK_TOKENS[direction.task],
            "language": direction.language,
            "source": direction.source,
            "length": length_token,
            "prompt": "",
        }
        text_index = self.template.index("{text}")
        prefix, suffix = (
            [self._ids_by_token[token] for part in parts if (token := part.format(**values))]
            for parts in (self.template[:text_index], self.template[text_index + 1 :])
        )
        if not (prompts := self.prompts.get(direction.task)):
            return prefix, suffix
        if direction.language not in prompts:
            raise UserError(
                f"this model cannot {direction.task} into {direction.language} until it is "
                f"fine-tuned; it has: {', '.join(prompts)}"
            )
        return self.prompt_ids[Direction(direction.task, direction.language)] + prefix, suffix

    @cached_property
    def _affix_cache(self) -> dict[tuple[Direction, str], tuple[list[int], list[int]]]:
        return {}

"""Reusing an existing vocabulary: reading it, and adapting it to the user's corpora."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path

from trunsum.data.manifest import RawCorpus
from trunsum.errors import ParameterError
from trunsum.text.languages import find_matching_code
from trunsum.tokenization.encoder import build_run_pattern
from trunsum.tokenization.fairseq_tokenizer import SENTENCEPIECE_SUBWORDS, FairseqTokenizer
from trunsum.tokenization.special_tokens import SPECIAL_TOKENS
from trunsum.tokenization.tokenizers import SentencePieceWithVocabFile
from trunsum.tokenization.vocabulary import VOCABULARY_FILE, Vocabulary

from .text_sample import (
    MAX_SEGMENT_CHARACTERS,
    WeightedSample,
    WeightedSegments,
    sample_training_text,
)
from .train_vocabulary import BYTE_PIECE_COUNT, build_rare_character_table, train_tokenizer

logger = logging.getLogger(__name__)

_DEFAULT_NEW_PIECES = 4000
# Characters that a lossy tokenizer folds, drops, replaces with a space, or maps to <unk>.
_LOSSY_PROBE_CHARACTERS = "，\u200d\u202f\U0010fffd"
_MIN_SCRIPT_FRACTION = 0.01  # a script with a smaller fraction of the characters gets no pieces
# A script gets new pieces if the vocabulary needs more tokens per character than this.
_MAX_TOKENS_PER_CHARACTER = 0.75
_MAX_TOKENS_PER_SYLLABIC_CHARACTER = 1.25
_SYLLABIC_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "ETHIOPIC", "YI"}
_MAX_MEASURED_RUNS = 2000
# Marian's tokenizer for one side decides on a script if that side has this fraction of its text.
_MIN_SIDE_FRACTION = 0.25
# A vocabulary was trained on a script if this fraction of its pieces is in that script, or, for a
# minor script, this multiple of the script's fraction of the text.
_MIN_TRAINED_PIECE_FRACTION, _MIN_TRAINED_PIECE_RATIO = 0.05, 0.25

_SamplesBySide = dict[bool, WeightedSample]  # by `as_target`


def read_vocabulary(path: Path) -> Vocabulary:
    """Return the vocabulary of a directory, with its ids unchanged, or of a sentencepiece model.

    Raises:
        ParameterError: `path`, which is `prepare`'s argument `vocab`, is neither of those.
    """
    hint = "a name on the Hugging Face hub has the form OWNER/MODEL"
    if path.is_dir():
        if not (path / VOCABULARY_FILE).is_file():
            raise ParameterError(
                f"`vocab` {path} is neither prepared data nor a model directory; {hint}", "vocab"
            )
        return Vocabulary.load(path)
    if not path.exists():
        raise ParameterError(f"`vocab` {path} not found; {hint}", "vocab")
    try:
        return Vocabulary.build(path.read_bytes(), [])
    except (RuntimeError, ValueError) as error:
        raise ParameterError(
            f"`vocab` {path} is not a sentencepiece .model file", "vocab"
        ) from error


def adapt_vocabulary(
    vocabulary: Vocabulary, corpora: Sequence[RawCorpus], new_pieces: int | None, trim: bool
) -> Vocabulary:
    """Return `vocabulary` with the languages of `corpora`, and able to encode any text losslessly.

    `new_pieces` and `trim` are as in `prepare`. Only `trim` changes existing ids.
    """
    get_sample = cache(lambda: sample_training_text(corpora))
    is_lossy = bool(_find_lossy_characters(vocabulary, _LOSSY_PROBE_CHARACTERS, as_target=True))
    if _is_fixed(vocabulary):
        if new_pieces or trim:
            message = "`new_pieces` and `trim` need a fairseq model with a sentencepiece model"
            raise ParameterError(message, "new_pieces", "trim")
    elif is_lossy or new_pieces != 0:
        sample = get_sample()
        samples_by_side = _split_sample_by_side(vocabulary, corpora, sample)
        vocabulary = _extend_vocabulary(
            vocabulary, sample.values(), samples_by_side, new_pieces, is_lossy
        )
    source_languages = {corpus.source_lang for corpus in corpora}
    target_languages = {corpus.target_lang for corpus in corpora}
    if trim:
        prompt_ids = vocabulary.with_languages(target_languages).prompt_ids.values()
        vocabulary = _trim_vocabulary(vocabulary, get_sample().values(), set(chain(*prompt_ids)))

    tagged_sources = source_languages if vocabulary.has_source_language_token else set()
    for code in sorted(target_languages | tagged_sources):
        if vocabulary.original_codes and not find_matching_code(code, vocabulary.original_codes):
            logger.warning(
                f"{code} is a new language to this model, whose own codes look like "
                f"{vocabulary.original_codes[0]}"
            )
    return vocabulary.with_languages(target_languages, source_languages)


def has_languages(vocabulary: Vocabulary, corpora: Sequence[RawCorpus]) -> bool:
    """Return whether `vocabulary` has every control token that `corpora` need."""
    return vocabulary == vocabulary.with_languages(
        {corpus.target_lang for corpus in corpora}, {corpus.source_lang for corpus in corpora}
    )


def _split_sample_by_side(
    vocabulary: Vocabulary, corpora: Sequence[RawCorpus], sample: dict[str, WeightedSegments]
) -> _SamplesBySide:
    """Return the part of `sample` that each of the vocabulary's main tokenizers encodes."""
    if not _has_target_tokenizer(vocabulary):
        return {True: sample.values()}
    training_corpora = [corpus for corpus in corpora if "train" in corpus.splits]
    languages_by_side = {
        False: {corpus.source_lang for corpus in training_corpora if corpus.task != "denoise"},
        True: {corpus.target_lang for corpus in training_corpora},
    }
    return {
        as_target: [segments for code, segments in sample.items() if code in languages]
        for as_target, languages in languages_by_side.items()
    }


def _extend_vocabulary(
    vocabulary: Vocabulary,
    sample: WeightedSample,
    samples_by_side: _SamplesBySide,
    new_pieces: int | None,
    is_lossy: bool,
) -> Vocabulary:
    """Add a tokenizer extension for inefficiently encoded scripts and for lossy characters."""
    counts_by_side = {side: _count_characters(part) for side, part in samples_by_side.items()}
    alphabets = {}
    if new_pieces != 0:
        alphabets = _find_inefficient_scripts(vocabulary, samples_by_side, counts_by_side)
    if new_pieces is None:
        new_pieces = _DEFAULT_NEW_PIECES
        if vocabulary.has_task_token:  # a refiner must get the same vocabulary as its generator
            counts = sum(counts_by_side.values(), Counter[str]())
            alphabets = {
                script: alphabet
                for script, alphabet in alphabets.items()
                if not _is_trained_on_script(vocabulary, alphabet, counts)
            }
    if not alphabets and not is_lossy:
        return vocabulary
    script_characters = "".join(alphabets.values())
    lossy_characters = {
        character
        for as_target, counts in counts_by_side.items()
        for character in _find_lossy_characters(
            vocabulary, sorted(counts.keys() - set(script_characters)), as_target
        )
    }
    characters = script_characters + "".join(sorted(lossy_characters))
    if not alphabets:  # one piece for each lossy character, and no longer ones
        piece_count = len(lossy_characters)
        model = _train_extension(sample, characters, piece_count, max_characters=piece_count)
        return vocabulary.with_extension(model, "")
    model = _train_extension(sample, characters, new_pieces, max_characters=new_pieces * 2 // 3)
    if _has_target_tokenizer(vocabulary):
        # The encoder gives a lossy character to the extension only on the side that would lose it.
        characters = script_characters
    extended = vocabulary.with_extension(model, characters)
    added_count = len(extended) - len(vocabulary)
    logger.warning(f"added {added_count:,} pieces and bytes, for: {', '.join(alphabets).lower()}")
    return extended


def _train_extension(
    sample: WeightedSample, characters: str, max_pieces: int, max_characters: int
) -> bytes:
    """Train a sentencepiece model on the runs of `characters` in `sample`.

    It learns at most `max_pieces` pieces, of which at most `max_characters` are single characters.
    """
    run_pattern = re.compile(build_run_pattern(characters or "\n"))
    weighted_runs = [
        (run_pattern.findall(" ".join(segments)), weight) for segments, weight in sample
    ]
    rare_character_table = build_rare_character_table(weighted_runs, max_characters)
    line_weights = Counter({" a": 1})  # the space needs a piece even if no run contains one
    for runs, weight in weighted_runs:
        for run, count in Counter(runs).items():
            for start in range(0, len(run), MAX_SEGMENT_CHARACTERS):
                line = run[start : start + MAX_SEGMENT_CHARACTERS].translate(rare_character_table)
                line_weights[line] += weight * count
    return train_tokenizer(
        [f"{line}\t{weight}" for line, weight in line_weights.items()],
        len(SPECIAL_TOKENS) + BYTE_PIECE_COUNT + len(" a") + max_pieces,
        add_dummy_prefix=False,  # a run may start in the middle of a word
        remove_extra_whitespaces=False,
    )


def _find_inefficient_scripts(
    vocabulary: Vocabulary,
    samples_by_side: _SamplesBySide,
    counts_by_side: dict[bool, Counter[str]],
) -> dict[str, str]:
    """Return the characters of each common script that takes too many tokens per character.

    A script is identified by the first word of its characters' Unicode names. New pieces replace
    the pretrained ones on both sides, so it must be inefficient on every side that uses it much.
    """
    alphabets: dict[str, str] = defaultdict(str)
    for character in sorted(set().union(*counts_by_side.values())):
        alphabets[unicodedata.name(character, "").partition(" ")[0]] += character
    character_count = sum(counts.total() for counts in counts_by_side.values())
    inefficient_alphabets = {}
    for script, alphabet in alphabets.items():
        letter_counts = {
            as_target: sum(counts[letter] for letter in alphabet if letter.isalpha())
            for as_target, counts in counts_by_side.items()
        }
        letter_count = sum(letter_counts.values())
        if letter_count < _MIN_SCRIPT_FRACTION * character_count:
            continue
        is_syllabic = script in _SYLLABIC_SCRIPTS
        max_ratio = _MAX_TOKENS_PER_SYLLABIC_CHARACTER if is_syllabic else _MAX_TOKENS_PER_CHARACTER
        if all(
            _measure_tokens_per_character(vocabulary, sample, alphabet, as_target) > max_ratio
            for as_target, sample in samples_by_side.items()
            if letter_counts[as_target] >= _MIN_SIDE_FRACTION * letter_count
        ):
            inefficient_alphabets[script] = alphabet
    return inefficient_alphabets


def _measure_tokens_per_character(
    vocabulary: Vocabulary, sample: WeightedSample, alphabet: str, as_target: bool
) -> float:
    """Return the mean cost of the first runs of `alphabet` in `sample`."""
    matches = map(re.compile(build_run_pattern(alphabet)).findall, _list_segments(sample))
    runs = [run.strip() for run in islice(chain.from_iterable(matches), _MAX_MEASURED_RUNS)]
    token_count = sum(map(len, vocabulary.encode_normalized(runs, as_target=as_target)))
    # One <unk> can replace an entire sentence, so every lost character counts as a token.
    lossy_characters = set(_find_lossy_characters(vocabulary, alphabet, as_target))
    token_count += sum(character in lossy_characters for run in runs for character in run)
    return token_count / sum(map(len, runs))


def _is_trained_on_script(vocabulary: Vocabulary, alphabet: str, counts: Counter[str]) -> bool:
    """Return whether `vocabulary` was learned from more than stray characters of `alphabet`."""
    pieces = [piece.decode(errors="ignore") for piece in vocabulary.token_bytes]
    characters = set(alphabet)
    piece_count = sum(not characters.isdisjoint(piece) for piece in pieces)
    script_count = sum(counts[character] for character in characters)
    min_fraction = _MIN_TRAINED_PIECE_RATIO * script_count / counts.total()
    if piece_count >= min(min_fraction, _MIN_TRAINED_PIECE_FRACTION) * len(pieces):
        known_characters = set(pieces)
    else:
        known_characters = set().union(*(part.characters for part in vocabulary.extensions))
    known_count = sum(counts[character] for character in characters & known_characters)
    return 2 * known_count > script_count


def _count_characters(sample: WeightedSample) -> Counter[str]:
    counts: Counter[str] = Counter()
    for segments, weight in sample:
        for character, count in Counter("".join(segments)).items():
            counts[character] += count * weight
    return counts


def _find_lossy_characters(
    vocabulary: Vocabulary, characters: Sequence[str], as_target: bool
) -> str:
    """Return the `characters` that do not survive encoding and decoding."""
    # An existing extension encodes all of them, in pieces that the model has already learned.
    if vocabulary.extensions:
        return ""
    return vocabulary.encoder.find_lossy_characters(characters, as_target)


def _has_target_tokenizer(vocabulary: Vocabulary) -> bool:
    return isinstance(vocabulary.encoder.parts[0][0], SentencePieceWithVocabFile | FairseqTokenizer)


def _is_fixed(vocabulary: Vocabulary) -> bool:
    """BPE and whole words mark the end of a word, which added pieces, marking its start, cannot."""
    tokenizer = vocabulary.encoder.parts[0][0]
    return (
        isinstance(tokenizer, FairseqTokenizer) and tokenizer.subword_type != SENTENCEPIECE_SUBWORDS
    )


def _trim_vocabulary(
    vocabulary: Vocabulary, sample: WeightedSample, required_ids: set[int]
) -> Vocabulary:
    """Keep `required_ids`, the pieces that encode `sample`, and those of its single characters."""
    segments = _list_segments(sample)
    if not segments:
        raise ParameterError("`trim` needs training text to select pieces by", "trim")
    used_ids = {
        index
        for as_target in {False, _has_target_tokenizer(vocabulary)}
        for ids in vocabulary.encode_normalized(segments, as_target=as_target)
        for index in ids
    }
    # With the alphabet kept, an unseen word is encoded as characters and not as bytes.
    ids_by_bytes = vocabulary.encoder.ids_by_bytes
    alphabet = (character.encode() for character in set().union(*segments))
    character_ids = {ids_by_bytes[encoded] for encoded in alphabet if encoded in ids_by_bytes}
    return vocabulary.trim(used_ids | character_ids | required_ids)


def _list_segments(sample: WeightedSample) -> list[str]:
    return [segment for segments, _ in sample for segment in segments]

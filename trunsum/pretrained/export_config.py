"""An exported model's task prefixes, generation config and README."""

from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from trunsum.decode.engine import SearchOptions
from trunsum.decode.request import resolve_direction
from trunsum.errors import UserError
from trunsum.pretrained.import_metadata import SAMPLING_SETTINGS, SEARCH_SETTINGS
from trunsum.serialization.metadata import INFERENCE_TASKS
from trunsum.serialization.model_card import PIPELINE_TAGS
from trunsum.serialization.model_directory import ModelDirectory
from trunsum.tokenization.special_tokens import BOS, EOS, PAD
from trunsum.tokenization.vocabulary import Direction

_USAGE = """\
```python
{imports}

directory = {directory!r}  # where this model is
text = "Replace this sentence with your own text."
{example}
```

{notes}"""


class GenerationConfigBuilder:
    """Expresses a model's tasks and search defaults in transformers' terms.

    Args:
        model: The model to export.
        model_ids: trunsum's token id for each Hugging Face token id.

    Attributes:
        hf_ids: The inverse of `model_ids`.
    """

    def __init__(self, model: ModelDirectory, model_ids: list[int]) -> None:
        self.vocabulary, self.metadata = model.vocabulary, model.metadata
        self.hf_ids = {model_id: hf_id for hf_id, model_id in enumerate(model_ids)}
        self._start_token = model.config.start_token

    @cached_property
    def directions(self) -> list[Direction]:
        """A fine-tuned model's directions. Empty for one that keeps its original conventions."""
        languages = self.metadata.languages_by_task if self.vocabulary.has_task_token else {}
        source_languages: dict[str, Any] = self.metadata.source_languages
        return [
            Direction(task, language, source)
            for task in [task for task in languages if task in INFERENCE_TASKS] or languages
            for source in source_languages.get(task) or (None,)
            for language in languages[task]
        ]

    @cached_property
    def shared_affixes(self) -> tuple[list[int], list[int]]:
        """The source prefix and suffix common to all directions, which the tokenizer adds."""
        prefixes, suffixes = zip(
            *map(self.vocabulary.get_source_affixes, self.directions), strict=True
        )
        if any(suffix != suffixes[0] for suffix in suffixes):
            raise UserError(
                "its tokenizer puts the source language's token after the text, where no prefix "
                "can select it; train it on one source language"
            )
        if self.vocabulary.prompts and len(prefixes) > 1:  # each is written out whole
            return [], suffixes[0]
        shared_columns = takewhile(lambda ids: len(set(ids)) == 1, zip(*prefixes, strict=True))
        return [ids[0] for ids in shared_columns], suffixes[0]

    def get_special_token_ids(self) -> dict[str, int | None]:
        """Return the `*_token_id` entries of config.json and generation_config.json."""
        model_ids = {
            "bos_token_id": BOS,
            "pad_token_id": PAD,
            "eos_token_id": EOS,
            "forced_eos_token_id": EOS,
            "decoder_start_token_id": self._start_token,
        }
        return {key: self.hf_ids.get(model_id) for key, model_id in model_ids.items()}

    def build_task_specific_params(self) -> dict[str, Any]:
        """Return each direction's text prefix and forced first token, for config.json."""
        task_params = {}
        for direction in self.directions or self.vocabulary.prompt_ids:
            task, language, source = direction
            parts = [PIPELINE_TAGS.get(task, task), source, "to", language]
            if not self.directions:  # T5's own names, which `trunsum import` reads
                parts = [parts[0], "en", *parts[2:]] if task == "translate" else parts[:1]
            task_params["_".join(filter(None, parts))] = {
                "prefix": self._format_prefix(direction),
                "forced_bos_token_id": self._get_forced_bos_id([language]),
            }
        if not task_params and list(self.metadata.languages_by_task) == ["summarize"]:
            return {"summarization": {}}  # from which `trunsum import` infers the task
        return task_params

    def build_generation_config(self) -> dict[str, Any]:
        """Return the contents of generation_config.json."""
        metadata, defaults = self.metadata, self.metadata.defaults
        options = SearchOptions.from_keywords(defaults.get("search", {}))
        settings = SEARCH_SETTINGS | (SAMPLING_SETTINGS if options.sampling else {})
        search = {
            hf_name: getattr(options, trunsum_name)
            for hf_name, (trunsum_name, _) in settings.items()
        }
        if options.sampling_topp < 0:
            search.pop("top_p", None)
        if (
            options.beam > 1
        ):  # trunsum's search, like fairseq's, stops at `beam` finished hypotheses
            search["early_stopping"] = True
        else:
            del search["length_penalty"]  # transformers warns that it has no effect
        tasks = [direction.task for direction in self.directions] or metadata.languages_by_task
        max_output_tokens = max(
            metadata.get_output_limit(task, metadata.max_source_tokens) for task in tasks
        )
        # transformers' lengths include the decoder's start token and the forced prefix.
        prefix_length = 1 + len(self.vocabulary.forced_prefix)
        languages = [direction.language for direction in self.directions] or metadata.languages
        if defaults.get("to"):
            direction = resolve_direction(metadata, next(iter(tasks)), None, defaults["source"])
            languages = [direction.language]
        banned_ids = [
            self.hf_ids[model_id]
            for model_id in self.vocabulary.banned_ids
            if model_id in self.hf_ids
        ]
        return {
            **self.get_special_token_ids(),
            **search,
            "do_sample": options.sampling,
            "min_length": prefix_length + options.min_len,
            "max_length": prefix_length + max_output_tokens + 1,
            "forced_bos_token_id": self._get_forced_bos_id(languages),
            # `suppress_tokens` would also suppress a forced token.
            "bad_words_ids": [[hf_id] for hf_id in banned_ids],
        }

    @cached_property
    def prefixes(self) -> dict[str, str]:
        """The text that the caller must put before a source, for each direction that needs any."""
        task_params = self.build_task_specific_params().items()
        return {name: params["prefix"] for name, params in task_params if params.get("prefix")}

    def format_usage(self, imports: str, example: str, directory: Path) -> str:
        """Return Markdown: `example`, which reads `directory` and `text`, and notes on its use."""
        metadata = self.metadata
        if self.prefixes:
            prefixes = (f"{name} `{prefix}`" for name, prefix in self.prefixes.items())
            notes = [
                f"Every text needs the prefix of one of these requests: {', '.join(prefixes)}.",
                "A special token such as `</s>` inside a text is read as that token.",
            ]
        elif self.directions:
            (name,) = self.build_task_specific_params()
            notes = [f"It does {name}; the tokenizer adds the tokens that say so."]
        else:
            notes = [
                "The tokenizer is the original's: choose languages as its documentation says.",
                "It keeps line breaks, which trunsum turns into spaces.",
            ]
        if self.directions:
            notes.append("The tokenizer is for inputs: it frames `text_target` like one too.")
        if self.vocabulary.extensions or self.vocabulary.is_trimmed:
            notes.append("Rare words and characters may be split otherwise than in trunsum.")
        if "translate" in metadata.languages_by_task:
            notes.append("Translate a sentence at a time, as trunsum does.")
        if metadata.key_sentences:
            notes.append("A long text is cut, where trunsum would choose its key sentences.")
        if metadata.length_ranges or "refine" in metadata.languages_by_task:
            notes.append("Only trunsum has `--length` and `--refine`.")
        bullets = "\n".join(f"- {note}" for note in notes)
        return _USAGE.format(
            imports=imports, directory=str(directory), example=example, notes=bullets
        )

    def _format_prefix(self, direction: Direction) -> str:
        """Return the text of the tokens before a source that the tokenizer does not add."""
        prefix_ids, _ = self.vocabulary.get_source_affixes(direction)
        unshared_ids = prefix_ids[len(self.shared_affixes[0]) if self.directions else 0 :]
        if self.vocabulary.prompts and unshared_ids:
            return self.vocabulary.decode(unshared_ids) + " "
        return "".join(self.vocabulary.symbols[model_id] for model_id in unshared_ids)

    def _get_forced_bos_id(self, languages: list[str]) -> int | None:
        """Return the Hugging Face id that starts every output in `languages`, if there is one."""
        prefixes = {
            tuple(self.vocabulary.get_forced_prefix_ids(language)) for language in languages
        }
        return self.hf_ids[prefix[0]] if len(prefixes) == 1 and (prefix := prefixes.pop()) else None

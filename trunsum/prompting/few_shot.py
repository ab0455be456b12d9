"""Few-shot headline generation with a language model, following the CMHG paper's protocol."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

from babel import Locale

from trunsum.errors import ParameterError
from trunsum.prompting.client import CachedLanguageModelClient
from trunsum.prompting.examples import Article, ExampleSampler
from trunsum.prompting.postprocess import extract_answer_line
from trunsum.prompting.types import DEFAULT_SEED, DEFAULT_SHOTS, CompletionRequest
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.languages import canonicalize_language, split_subtags

logger = logging.getLogger(__name__)

DEFAULT_INSTRUCTION = (
    "Write a short, accurate headline in {language} for the last article below. "
    "Answer with the headline alone."
)
# Enough articles to form batches of similar length, without holding every prompt in memory.
CHUNK_SIZE = 1024


class FewShotTask:
    """Articles with their sampled examples. Invalid input fails here, before a model is loaded.

    Args:
        articles: The articles that need headlines.
        pool: The articles with titles from which examples are sampled.
        language: The language code of the headlines.
        shots: The number of examples in each prompt.
        seed: The seed for sampling the examples.
        instruction: The prompt's first paragraph. "{language}" becomes the name of `language`.

    Raises:
        ParameterError: `language` has no known name, or `pool` is too small for `shots`.
    """

    def __init__(
        self,
        articles: Sequence[Article],
        pool: Sequence[Article],
        language: str,
        shots: int = DEFAULT_SHOTS,
        seed: int = DEFAULT_SEED,
        instruction: str = DEFAULT_INSTRUCTION,
    ) -> None:
        if "{language}" in instruction:
            language_name = get_language_name(language, "instruction")
            instruction = instruction.replace("{language}", language_name)
        self._instruction, self._articles = instruction, articles
        sampler = ExampleSampler(pool, shots, seed)
        self._examples = [
            sampler.sample_examples(article) if article.text else [] for article in articles
        ]

    def generate_headlines(
        self,
        client: CachedLanguageModelClient,
        max_new_tokens: int | None = None,
        max_characters: int | None = None,
    ) -> Iterator[str]:
        """Yield a headline for each article, in order. An empty article gets an empty headline.

        Args:
            client: The model to prompt.
            max_new_tokens: The token limit of a completion, or None for the client's default.
            max_characters: Truncate every article and example to this length.
        """

        def build_request(index: int) -> CompletionRequest:
            article, examples = self._articles[index], self._examples[index]
            build_prompt = partial(build_few_shot_prompt, self._instruction, examples)
            texts = [*(example.text for example in examples), article.text]
            return client.build_truncated_request(
                build_prompt, texts, article.location, max_new_tokens, max_characters
            )

        total = sum(bool(article.text) for article in self._articles)
        truncated_count, empty_locations = 0, []
        with create_progress_bar(
            terminal_only=True, total=total, unit=" texts", delay=2, leave=False
        ) as progress:
            for start in range(0, len(self._articles), CHUNK_SIZE):
                indices = range(len(self._articles))[start : start + CHUNK_SIZE]
                requests = {
                    index: build_request(index) for index in indices if self._articles[index].text
                }
                completions = client.get_completions(list(requests.values()), progress.update)
                headlines = {
                    index: extract_answer_line(completion.text)
                    for index, completion in zip(requests, completions, strict=True)
                }
                truncated_count += sum(completion.is_truncated for completion in completions)
                empty_locations += [
                    requests[index].location for index, line in headlines.items() if not line
                ]
                yield from (headlines.get(index, "") for index in indices)
        client.flush_warnings()
        if truncated_count:
            limit = max_new_tokens or client.default_max_new_tokens
            logger.warning(
                f"{truncated_count} of {total} answers were truncated at --max-new-tokens {limit}"
            )
        if empty_locations:
            logger.warning(
                f"{len(empty_locations)} of {total} headlines are empty, "
                f"the first for {empty_locations[0]}"
            )


def build_few_shot_prompt(instruction: str, examples: list[Article], texts: list[str]) -> str:
    """Lay out a prompt as in the CMHG paper.

    Args:
        instruction: The first paragraph.
        examples: The examples, of which only the titles are used.
        texts: The text of each example and then of the task's article, possibly truncated.
    """
    *example_texts, task_text = texts
    sections = [
        f"### Example {number}/{len(examples)}:\nContent: {text}\nTitle: {example.title}"
        for number, (example, text) in enumerate(zip(examples, example_texts, strict=True), 1)
    ]
    task_section = f"### Task:\nContent: {task_text}\nTitle:"
    return "\n\n".join([instruction, *sections, task_section]).lstrip()


def get_language_name(code: str, template_parameter: str) -> str:
    """Return a language's English name: "Tibetan" for bod, "Kazakh (Arabic script)" for kk-Arab.

    Raises:
        ParameterError: `code` is unknown. The message suggests setting `template_parameter`.
    """
    english = Locale("en")
    language, *other_subtags = split_subtags(code)
    name = english.languages.get(language) or english.languages.get(canonicalize_language(language))
    if not name:
        raise ParameterError(
            f"unknown language code {code}; write the language's name in `{template_parameter}`",
            template_parameter,
        )
    scripts = [
        english.scripts[subtag.title()]
        for subtag in other_subtags
        if subtag.title() in english.scripts
    ]
    return f"{name} ({scripts[0]} script)" if scripts else name

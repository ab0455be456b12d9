"""Trains the extractor's classifiers on labelled pages, as pairwise ranking SVMs."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.runtime.requirements import import_optional
from trunsum.text.writing import check_path_absent

from .classifier import NONE_FEATURE, Features, Weights, score_features, select_candidate
from .examples import Example, Labels, build_examples, read_labels
from .extractor import Classifiers, Extractor
from .run import map_pages
from .sources import PageSource, read_page

_TOTAL_PENALTY = 3.0  # the SVM's C, multiplied by the number of pages
# The sample weight of a pair (none, incorrect). Pairs with the correct candidate have weight 1.
_NONE_PAIR_WEIGHT = 0.03
_MIN_FEATURE_PAGES = 3  # a feature that occurs on fewer pages would overfit
_INITIAL_SCORE_FEATURE = "score from the starting weights"

Query = tuple[Mapping[Any, Features], Hashable]  # one page's candidates, and the correct key


def train_extractor(
    labels_path: Path,
    pages_directory: Path,
    output_path: Path,
    from_scratch: bool,
    encoding: str,
    workers: int | None,
) -> str:
    """Train an extractor, save its weights, and return a report of its training accuracy.

    Args:
        labels_path: Records with the fields `file`, `title` and `date`.
        pages_directory: The directory that each `file` is relative to.
        output_path: The weights file to create.
        from_scratch: Whether to start from zero instead of the default weights.
        encoding: The character encoding of plain-text pages.
        workers: The number of processes, or None for one per core.

    Raises:
        UserError: `output_path` exists, or no labelled page can be read.
    """
    check_path_absent(output_path)
    labels = read_labels(labels_path, pages_directory)
    results = map_pages(partial(_load_examples, labels, encoding), map(PageSource, labels), workers)
    examples_by_page = [examples for examples in results if examples]
    if not examples_by_page:
        raise UserError(f"none of the pages in {labels_path} could be read from {pages_directory}")
    initial = Extractor() if from_scratch else Extractor.load()
    examples = [example for page_examples in examples_by_page for example in page_examples]
    html_examples = [example for example in examples if example.is_html]
    text_examples = [example for example in examples if not example.is_html]
    trained = Extractor(
        train_classifiers(html_examples, initial=initial.html_classifiers),
        train_classifiers(text_examples, initial=initial.text_classifiers),
    )
    trained.save(output_path)
    real_examples = [page_examples[0] for page_examples in examples_by_page]
    return _format_report(real_examples, len(labels), None if from_scratch else initial, trained)


def train_classifiers(
    examples: Sequence[Example], use_dateline: bool = True, initial: Classifiers | None = None
) -> Classifiers:
    """Fit the date classifier, and then the title classifier.

    Args:
        examples: Examples of one input format.
        use_dateline: Whether a title's features include its distance to the predicted date.
        initial: The weights to learn corrections to. The default is all zeros.
    """
    initial = initial or Classifiers()
    date_queries = [(example.dates.features, example.gold_date) for example in examples]
    date_weights = _fit_weights(date_queries, initial.date_weights)
    title_queries: list[Query] = []
    for example in examples:
        # Use the predicted dateline, as at inference time: a label has a date but no position.
        predicted_date = select_candidate(date_weights, example.dates.features)
        dateline_index = example.dates.find_block_index(predicted_date) if use_dateline else None
        title_queries.append((example.titles.get_features(dateline_index), example.gold_title))
    return Classifiers(date_weights, _fit_weights(title_queries, initial.title_weights))


def _load_examples(labels: Labels, encoding: str, source: PageSource) -> list[Example]:
    return build_examples(read_page(source, encoding), *labels[source.path])


def _fit_weights(queries: Sequence[Query], initial_weights: Weights) -> Weights:
    """Fit an SVM to the differences between a page's candidates, since only their order matters."""
    page_counts = Counter(
        name for candidates, _ in queries for name in set().union(*candidates.values())
    )
    frequent_features = {name for name, count in page_counts.items() if count >= _MIN_FEATURE_PAGES}
    frequent_features.add(NONE_FEATURE)
    initial_score = partial(score_features, initial_weights)
    rows, sample_weights = [], []
    for query in queries:
        for positive, negative, sample_weight in _iter_ranking_pairs(*query):
            row = dict.fromkeys((positive - negative) & frequent_features, 1.0)
            row |= dict.fromkeys((negative - positive) & frequent_features, -1.0)
            row[_INITIAL_SCORE_FEATURE] = initial_score(positive) - initial_score(negative)
            rows.append(row)
            sample_weights.append(sample_weight)
    if not rows:
        return initial_weights
    # This row constrains the initial score's coefficient to 1, so that the other coefficients are
    # corrections to `initial_weights`.
    rows.append({_INITIAL_SCORE_FEATURE: 1.0})
    sample_weights.append(1000.0 * len(queries))
    coefficients = _fit_svm(rows, sample_weights, _TOTAL_PENALTY / len(queries))
    scale = coefficients.pop(_INITIAL_SCORE_FEATURE)
    weights = {
        name: round(coefficients.get(name, 0) + scale * initial_weights.get(name, 0), 3)
        for name in sorted({*coefficients, *initial_weights})
    }
    return {name: weight for name, weight in weights.items() if weight}


def _fit_svm(
    rows: list[dict[str, float]], sample_weights: list[float], penalty: float
) -> dict[str, float]:
    """Return the coefficients of a linear SVM for which all `rows` are positive samples."""
    vectorizer = import_optional("sklearn.feature_extraction", "news").DictVectorizer()
    signs = [(-1) ** index for index in range(len(rows))]  # LinearSVC requires two classes
    matrix = vectorizer.fit_transform(
        {name: sign * value for name, value in row.items()}
        for row, sign in zip(rows, signs, strict=True)
    )
    # LinearSVC accepts only 32-bit indices.
    matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")
    svm = import_optional("sklearn.svm", "news").LinearSVC(
        C=penalty, fit_intercept=False, dual=False, tol=1e-6
    )
    svm.fit(matrix, signs, sample_weight=sample_weights)
    return dict(zip(vectorizer.feature_names_, svm.coef_[0].tolist(), strict=True))


def _iter_ranking_pairs(
    candidates: Mapping[Any, Features], gold_key: Hashable
) -> Iterator[tuple[Features, Features, float]]:
    """Yield (features that should rank higher, features that should rank lower, sample weight)."""
    gold_features = candidates.get(gold_key)
    if gold_features:
        yield gold_features, {NONE_FEATURE}, 1.0
    for key, features in candidates.items():
        if key != gold_key:
            if gold_features:
                yield gold_features, features, 1.0
            # A title that differs from the label only by a kicker is better than no title.
            if not _is_similar_title(key, gold_key):
                yield {NONE_FEATURE}, features, _NONE_PAIR_WEIGHT


def _is_similar_title(key: Hashable, gold_key: Hashable) -> bool:
    """Return whether both keys are titles whose words have a Jaccard similarity above 0.5."""
    if not (isinstance(key, tuple) and isinstance(gold_key, tuple)):
        return False
    return 2 * len({*key} & {*gold_key}) > len({*key, *gold_key})


def _format_report(
    examples: list[Example], label_count: int, initial: Extractor | None, trained: Extractor
) -> str:
    title_count = sum(
        not example.gold_title or example.gold_title in example.titles.candidates
        for example in examples
    )
    date_count = sum(
        not example.gold_date or example.gold_date in example.dates.features for example in examples
    )
    lines = [
        f"trained on {len(examples):,} of {label_count:,} pages",
        f"labels found among the candidates: {title_count:,} headlines, {date_count:,} dates",
    ]
    if initial:
        lines.append(f"correct with the default weights: {_format_accuracy(initial, examples)}")
    accuracy = _format_accuracy(trained, examples)
    lines.append(f"correct with the new weights, on their training pages: {accuracy}")
    return "\n".join(lines)


def _format_accuracy(extractor: Extractor, examples: list[Example]) -> str:
    results = [
        example.evaluate_classifiers(extractor.get_classifiers(example.is_html))
        for example in examples
    ]
    title_count, date_count = map(sum, zip(*results, strict=True))
    return f"{title_count:,} headlines, {date_count:,} dates"

"""Accuracy and speed of `extract`, beside trafilatura: python -m benchmarks.extraction DATA

DATA holds pages/{pages.tar.xz,gold.jsonl.xz}, en/reuters21578.jsonl.xz and {ne,bo}/test.jsonl.xz.
"""

import argparse
import gc
import hashlib
import random
import re
import statistics
import tarfile
import textwrap
import time
import unicodedata
from collections import Counter, defaultdict
from datetime import date, datetime
from html import escape
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import trafilatura
from tabulate import tabulate

from trunsum.io.lines import read_lines
from trunsum.io.records import read_records
from trunsum.text.words import tokenize_words
from trunsum_preprocess.extract.examples import build_examples
from trunsum_preprocess.extract.extractor import Article, Extractor
from trunsum_preprocess.extract.html import parse_html
from trunsum_preprocess.extract.plain_text import parse_text
from trunsum_preprocess.extract.training import train_classifiers

FOLD_COUNT = 5
TRUNSUM, DEFAULT, FASTEST = "trunsum", "trafilatura", "trafilatura, fastest"
FASTEST_SETTINGS = {
    "fast": True,
    "date_extraction_params": {"extensive_search": False, "original_date": True},
}
# A site's name, a section, a byline, the article's day and the day of the visit.
PAGE_BOILERPLATE = {
    "ne": ("पहाडी साप्ताहिक पत्रिका", "समाज", "हरि गुरुङ", "१२ भदौ २०८१", "२०८१ फागुन १७ गते"),
    "bo": ("རི་ཀླུང་ཚགས་པར་དྲ་བ།", "སྤྱི་ཚོགས།", "བཀྲ་ཤིས།", "༢༠༢༤ལོའི་ཟླ་༨ཚེས་༢༨", "2025-03-01"),
}
OLD_LAYOUTS = {
    "menu in a column": "<title>{site}</title><table><tr><td colspan=2>{site} {today}<tr>"
    "<td>{column}<td><font size=5><b>{title}</b></font><br>{byline}, {day}<br><br>{text}</table>",
    "menu on the right, date last": "<title>{site}</title><table><tr><td><font size=7>{site}</font>"
    "<td>{today}<tr><td><b>{title}</b><p>{text}<p>{byline} {day}<td>{column}</table>",
    "a row for each part": "<title>{title}</title><table><tr><td>{bar}<td>{today}</table><table>"
    "<tr><td>{day}<tr><td style='font-size:18pt'>{title}<tr><td>{byline}<tr><td>{text}</table>",
    "no table, large text": "<center><h1>{site}</h1>{today}<br>{bar}</center><hr>"
    "<font size=+3>{title}</font><br>{day}<p><font size=5>{text}</font>",
    "headline in plain type": "<title>{site}</title><table><tr><td>{site}<td>{today}<tr>"
    "<td>{column}<td>{title}<br>{day}<br><br>{text}</table>",
}


class LabeledPage(NamedTuple):
    content: bytes
    site: str
    source: str
    title: str
    date: str

    @property
    def fold(self) -> int | None:
        """The cross-validation fold, or None for the quarter of the sites that is held out."""
        digest = hashlib.sha256(self.site.encode()).digest()
        return digest[1] % FOLD_COUNT if digest[0] % 4 else None

    def check_article(self, article: Article) -> tuple[bool, bool]:
        """Return whether the article's headline, and whether its date, match the labels."""
        return tokenize_words(article.title or "") == tokenize_words(
            self.title
        ), article.date == self.date


def read_labeled_pages(directory: Path) -> list[LabeledPage]:
    with tarfile.open(directory / "pages.tar.xz") as archive:
        files = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    records = read_records(directory / "gold.jsonl.xz", ["file", "site", "set", "title", "date"])
    return [LabeledPage(files[file], *rest) for _, (file, *rest) in records]


def extract_with_trafilatura(content: bytes, **settings) -> Article:
    article = trafilatura.bare_extraction(
        content, with_metadata=True, include_comments=False, **settings
    )
    return (
        Article(article.title, article.date, article.text or "")
        if article
        else Article(None, None, "")
    )


def report_speed(pages: list[LabeledPage]) -> dict[str, list[Article]]:
    extractor = Extractor.load()
    systems = {
        TRUNSUM: lambda content: extractor.extract(parse_html(content)),
        DEFAULT: extract_with_trafilatura,
        FASTEST: lambda content: extract_with_trafilatura(content, **FASTEST_SETTINGS),
    }
    seconds, extractions = Counter(), defaultdict(list)
    for page in pages:
        for name, system in systems.items():
            start = time.process_time()
            extractions[name].append(system(page.content))
            seconds[name] += time.process_time() - start
    rows = [
        (name, len(pages) / cpu_seconds, cpu_seconds / seconds[TRUNSUM])
        for name, cpu_seconds in seconds.items()
    ]
    print_table(rows, "From bytes to fields", "Pages a CPU second", "Time against ours")
    return extractions


def report_accuracy(pages: list[LabeledPage], extractions: dict[str, list[Article]]) -> None:
    examples = [
        build_examples(parse_html(p.content), p.title, parse_label_date(p))[0] for p in pages
    ]
    correctness = defaultdict(
        dict
    )  # whether the headline and the date are right, by system and page
    for fold in [*range(FOLD_COUNT), None]:
        training_examples = [
            example
            for page, example in zip(pages, examples, strict=True)
            if parse_label_date(page) and page.fold not in (fold, None)
        ]
        for name, use_dateline in (("without DateLine", False), ("with", True)):
            classifiers = train_classifiers(training_examples, use_dateline)
            for index, page in enumerate(pages):
                if page.fold == fold:
                    title, day = examples[index].evaluate_classifiers(classifiers)
                    correctness[name][index] = title, day and parse_label_date(page) is not None
    for name in (DEFAULT, FASTEST):
        correctness[name] = dict(
            enumerate(map(LabeledPage.check_article, pages, extractions[name]))
        )
    for column, field in enumerate(("Headlines", "Dates")):
        rows = []
        for part, is_held_out in (("set aside", True), ("cross-validated", False)):
            for source in ("all", *sorted({page.source for page in pages})):
                indices = [
                    index
                    for index, page in enumerate(pages)
                    if (page.fold is None) == is_held_out and source in ("all", page.source)
                ]
                percentages = [
                    compute_percentage(results[i][column] for i in indices)
                    for results in correctness.values()
                ]
                rows.append((part, source, len(indices), *percentages))
        print_table(rows, f"{field}, % right", "Source", "Pages", *correctness)


def parse_label_date(page: LabeledPage) -> date | None:
    try:
        return date.fromisoformat(page.date)
    except ValueError:  # one label has month 25, and counts against every system
        return None


def report_body_agreement(extractions: dict[str, list[Article]]) -> None:
    rows = []
    for name in (TRUNSUM, FASTEST):
        scores = []
        for article, baseline_article in zip(extractions[name], extractions[DEFAULT], strict=True):
            first, second = (
                Counter(tokenize_words(article.text)),
                Counter(tokenize_words(baseline_article.text)),
            )
            scores.append(200 * (first & second).total() / max(first.total() + second.total(), 1))
        low = compute_percentage(score < 50 for score in scores)
        rows.append((name, statistics.mean(scores), statistics.median(scores), low))
    print_table(rows, "Word F against trafilatura's text", "Mean", "Median", "% under 50")


def get_letters(text: str) -> str:
    return re.sub(r"\W+", "", unicodedata.normalize("NFC", text).lower())


def contains_paragraph(letters: str, paragraph: str) -> bool:
    """Return whether half of the 20-letter substrings of `paragraph` are in `letters`."""
    substrings = [paragraph[start : start + 20] for start in range(0, len(paragraph) - 19, 20)]
    return 2 * sum(substring in letters for substring in substrings) >= len(substrings)


def report_lost_text(pages: list[LabeledPage], extractions: dict[str, list[Article]]) -> None:
    """Report the paragraphs that each system lacks and the other has, and the lost leads.

    A page's lead is known if a visible block starts like its <meta> description.
    """
    counts = {TRUNSUM: Counter(), DEFAULT: Counter()}
    for index, labeled_page in enumerate(pages):
        page, title = parse_html(labeled_page.content), get_letters(labeled_page.title)
        prefixes = {get_letters(block.text)[:60] for block in page.blocks}
        descriptions = (
            get_letters(entry.value)[:60]
            for entry in page.metadata
            if entry.key in ("description", "og:description")
        )
        lead = next(
            (d for d in descriptions if len(d) == 60 and d in prefixes and d not in title), ""
        )
        for name, other_name in ((TRUNSUM, DEFAULT), (DEFAULT, TRUNSUM)):
            letters = get_letters(extractions[name][index].text)
            lines = map(get_letters, extractions[other_name][index].text.split("\n"))
            paragraphs = [p for p in lines if len(p) >= 60 and not contains_paragraph(title, p)]
            lost = [p for p in paragraphs if not contains_paragraph(letters, p)]
            counts[name].update(
                {
                    "Letters lost": sum(map(len, lost)),
                    "Pages that lose 20%": int(
                        sum(map(len, lost)) > 0.2 * sum(map(len, paragraphs))
                    ),
                    "First paragraphs lost": int(bool(lost) and lost[0] == paragraphs[0]),
                    "Known leads lost": int(lead not in letters),
                    "Known leads": int(bool(lead)),
                }
            )
    rows = [(name, *values.values()) for name, values in counts.items()]
    print_table(rows, "Against the other's text", *counts[TRUNSUM])


def build_wire_layouts(
    stamp: str, dateline: str, title: str, text: str
) -> dict[str, tuple[str, bool]]:
    """Map layouts, none of them trained on, to the story's text and whether it has a date."""
    paragraphs = f"{dateline} {text}".split("\n")
    wrapped = "\n".join(textwrap.fill(p, 64, initial_indent="    ") for p in paragraphs)
    spaced = "\n\n".join(paragraphs)
    day = datetime.strptime(stamp.split()[0], "%d-%b-%Y")
    return {
        "time stamp, headline, wrapped text": (f"{stamp}\n{title}\n{wrapped}\n Reuter\n", True),
        "headline, byline, date, text": (
            f"{title.capitalize()}\nBy Staff Writer\n{day:%B} {day.day}, {day.year}\n\n{spaced}",
            True,
        ),
        "headline and text": (f"{title}\n\n{spaced}", False),
        "text alone": (spaced, False),
    }


def report_wire_stories(path: Path) -> None:
    fields = ["date", "dateline", "title", "text"]
    stories = random.Random(0).sample([story for _, story in read_records(path, fields)], 500)
    extractor, correctness = Extractor.load(), defaultdict(list)
    for story in stories:
        day = f"{datetime.strptime(story[0].split()[0], '%d-%b-%Y'):%Y-%m-%d}"
        for layout, (text, dated) in build_wire_layouts(*story).items():
            title = "" if layout == "text alone" else story[2]
            labels = LabeledPage(b"", "", "", title, day if dated else None)
            correctness[layout].append(labels.check_article(extractor.extract(parse_text(text))))
    rows = [
        (layout, *map(compute_percentage, zip(*results, strict=True)))
        for layout, results in correctness.items()
    ]
    print_table(rows, "500 wire stories, % right (null if absent)", "Headlines", "Dates")


def report_other_scripts(data: Path, split: str = "test") -> None:
    """Report accuracy on real articles in minimal markup, which tests only the writing system."""
    extractor, rows = Extractor.load(), []
    for language, line in (("ne", "प्रकाशित : १२ भदौ २०८१"), ("bo", "༢༠༢༤ལོའི་ཟླ་༨ཚེས་༢༨")):
        correctness = defaultdict(list)
        path = data / language / f"{split}.jsonl.xz"
        for _, (title, text) in read_records(path, ["title", "text"]):
            labels = LabeledPage(b"", "", "", title, "2024-08-28")
            body = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in text.split("\n"))
            markup = f"<h1>{escape(title)}</h1><div>{line}</div><div>{body}</div>"
            correctness["HTML"].append(
                labels.check_article(extractor.extract(parse_html(markup.encode())))
            )
            plain = parse_text(f"{title}\n{line}\n\n{text}")
            correctness["text"].append(labels.check_article(extractor.extract(plain)))
        for page_format, results in correctness.items():
            rows.append(
                (
                    language,
                    page_format,
                    len(results),
                    *map(compute_percentage, zip(*results, strict=True)),
                )
            )
    print_table(rows, "Language", "Laid out as", "Articles", "Headlines", "Dates")


def report_old_layouts(data: Path, split: str = "test") -> None:
    """Report accuracy under a masthead that shows the date of the visit, without metadata."""
    extractor, correctness = Extractor.load(), defaultdict(list)
    for language, (site, section, byline, day, today) in PAGE_BOILERPLATE.items():
        links = [f'<a href="/{number}">{section}</a>' for number in range(6)]
        parts = {"site": site, "today": today, "byline": byline}
        parts |= {"bar": " | ".join(links), "column": "<br>".join(links)}
        path = data / language / f"{split}.jsonl.xz"
        for _, (title, text) in islice(read_records(path, ["title", "text"]), 100):
            parts |= {"title": escape(title), "text": escape(text).replace("\n", "<br><br>")}
            for layout, template in OLD_LAYOUTS.items():
                dated, undated = (
                    extractor.extract(
                        parse_html(template.format(day=displayed_date, **parts).encode())
                    )
                    for displayed_date in (day, "")
                )
                labels = LabeledPage(b"", "", "", title, "2024-08-28")
                correctness[layout].append((*labels.check_article(dated), undated.date is None))
    rows = [
        (name, len(results), *map(compute_percentage, zip(*results, strict=True)))
        for name, results in correctness.items()
    ]
    print_table(rows, "Layout", "Articles", "Headlines", "Dates", "Null without one")


def report_sentence_lines(directory: Path) -> None:
    """Report accuracy on NTREX: one sentence a line, and headlines often end in a full stop."""
    extractor, rows = Extractor.load(), []
    document_ids = list(read_lines(directory / "DOCUMENT_IDS.txt.xz"))
    for language in ("eng", "arb", "nep", "uig", "zho-CN", "jpn", "bod"):
        documents = defaultdict(list)
        for document_id, line in zip(
            document_ids, read_lines(directory / f"{language}.txt.xz"), strict=True
        ):
            documents[document_id].append(line)
        correctness = []
        for title, *body in list(documents.values())[1::2]:  # the other half is development data
            with_title, without_title = (
                extractor.extract(parse_text("\n".join(lines))) for lines in ([title, *body], body)
            )
            correctness.append(
                (
                    LabeledPage(b"", "", "", title, None).check_article(with_title)[0],
                    without_title.title is None,
                )
            )
        rows.append(
            (language, len(correctness), *map(compute_percentage, zip(*correctness, strict=True)))
        )
    print_table(rows, "Language", "Documents", "Headlines", "Null without one")


def compute_percentage(correctness) -> float:
    return 100 * statistics.fmean(correctness)


def print_table(rows, *headers: str) -> None:
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    data = parser.parse_args().data
    pages = read_labeled_pages(data / "pages")
    extractions = report_speed(pages)
    gc.disable()  # the timing is over, and from here every page stays in memory
    report_accuracy(pages, extractions)
    report_body_agreement(extractions)
    report_lost_text(pages, extractions)
    report_wire_stories(data / "en" / "reuters21578.jsonl.xz")
    report_other_scripts(data)
    report_old_layouts(data)
    report_sentence_lines(data / "ntrex")


if __name__ == "__main__":
    main()

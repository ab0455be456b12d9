"""Write a SYNTHETIC German and English newswire, and its manifest: newswire.py DIRECTORY

Every story is made up from templates. Scores on it show that the pipeline works, and nothing more.
"""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple


class BilingualText(NamedTuple):
    de: str
    en: str


def parse_word_list(listing: str) -> list[BilingualText]:
    """Parse comma-separated entries: `Köln/Cologne` is German/English, and `Berlin` is both."""
    forms = (item.strip().split("/") for item in listing.split(","))
    return [BilingualText(form[0], form[-1]) for form in forms]


SLOTS = {
    "city": parse_word_list(
        "Berlin, Hamburg, München/Munich, Köln/Cologne, Wien/Vienna, Genf/Geneva, Prag/Prague,"
        "Rom/Rome, Mailand/Milan, Lissabon/Lisbon, Warschau/Warsaw, Athen/Athens, Oslo, Madrid,"
        "Brüssel/Brussels, Kopenhagen/Copenhagen, Dublin, Venedig/Venice, Nizza/Nice, Riga"
    ),
    "firm": parse_word_list(
        "Altavo, Brenkor, Cyrella, Dornex, Elvanta, Fennrik, Galdera, Holvig, Isomar, Jurana,"
        "Kestrano, Lumbeck, Morvath, Nordira, Ovanta, Pelgrin"
    ),
    "person": parse_word_list(
        "Anna Falk, Omar Lind, Mira Roth, Jonas Weber, Lea Novak, Timo Berg, Sara Costa,"
        "Ivan Haas, Nora Klein, Emil Sander, Yara Vogel, Paul Winter"
    ),
    "day": parse_word_list(
        "Montag/Monday, Dienstag/Tuesday, Mittwoch/Wednesday, Donnerstag/Thursday,"
        "Freitag/Friday, Samstag/Saturday, Sonntag/Sunday"
    ),
    "goods": parse_word_list(
        "Fahrräder/bicycles, Batterien/batteries, Möbel/furniture, Schuhe/shoes, Uhren/watches,"
        "Reifen/tyres, Lampen/lamps, Kameras/cameras, Traktoren/tractors, Puppen/dolls"
    ),
    "workers": parse_word_list(
        "Lehrer/teachers, Piloten/pilots, Ärzte/doctors, Busfahrer/bus drivers, Bäcker/bakers,"
        "Hafenarbeiter/dockers, Landwirte/farmers, Musiker/musicians"
    ),
    "places": parse_word_list(
        "Schulen/schools, Brücken/bridges, Straßen/roads, Museen/museums, Parks/parks,"
        "Bahnhöfe/stations, Bibliotheken/libraries, Spielplätze/playgrounds"
    ),
    "number": parse_word_list("12, 15, 18, 20, 24, 30, 35, 40, 45, 50, 60, 75, 80, 90"),
}

# The sentence that carries the news, in German and in English, and its English headline.
EVENTS = [
    (
        "{firm} hat am {day} in {city} eine Fabrik für {goods} eröffnet.",
        "{firm} opened a factory for {goods} in {city} on {day}.",
        "{firm} starts making {goods} in {city}",
    ),
    (
        "{firm} wird in {city} {number} Stellen streichen, teilte die Firma am {day} mit.",
        "{firm} will cut {number} jobs in {city}, the company said on {day}.",
        "{number} jobs to go at {firm} in {city}",
    ),
    (
        "Der Gewinn von {firm} ist um {number} Prozent gestiegen, weil {goods} gefragt sind.",
        "Profit at {firm} has risen by {number} percent thanks to demand for {goods}.",
        "Sales of {goods} lift {firm} profit {number} percent",
    ),
    (
        "{person} hat am {day} die Wahl in {city} mit {number} Stimmen Vorsprung gewonnen.",
        "{person} won the election in {city} by {number} votes on {day}.",
        "{city} elects {person} as mayor",
    ),
    (
        "In {city} haben die {workers} am {day} für {number} Stunden die Arbeit niedergelegt.",
        "In {city}, {workers} stopped work for {number} hours on {day}.",
        "Strike by {workers} hits {city} on {day}",
    ),
    (
        "Ein schwerer Sturm hat am {day} in {city} {number} {places} beschädigt.",
        "A severe storm damaged {number} {places} in {city} on {day}.",
        "Storm hits {number} {places} in {city}",
    ),
    (
        "Der Stadtrat von {city} will {number} Millionen Euro für neue {places} ausgeben.",
        "The council of {city} wants to spend {number} million euros on new {places}.",
        "{city} plans {number} million for {places}",
    ),
    (
        "{person} tritt nach {number} Monaten an der Spitze von {firm} am {day} zurück.",
        "{person} will step down on {day} after {number} months at the head of {firm}.",
        "{firm} chief {person} resigns",
    ),
]
# Sentences that a headline must leave out, names and numbers included.
BACKGROUND = [
    ("Weitere Einzelheiten werden am {day} erwartet.", "More details are expected on {day}."),
    ("{person} wollte sich dazu nicht äußern.", "{person} declined to comment."),
    ("Auch in {city} wird darüber gesprochen.", "People in {city} are talking about it too."),
    ("Etwa {number} {workers} wurden befragt.", "About {number} {workers} were interviewed."),
    ("Die Nachricht hat viele {workers} überrascht.", "The news surprised many {workers}."),
]

# Stories for each split. The cross-lingual corpus is the smallest, as it is in real life.
SPLIT_SIZES = {
    "translation": {"train": 6000, "valid": 100, "test": 200},
    "headlines": {"train": 4000, "valid": 100, "test": 200},
    "crosslingual": {"train": 1500, "valid": 100, "test": 200},
}
CORPUS_TEMPLATE = """\
  {name}:
    task: {task}
    source_lang: {language}
    target_lang: en
    source_field: source
    target_field: target
    train: synthetic/{name}.train.jsonl
    valid: synthetic/{name}.valid.jsonl
    test: synthetic/{name}.test.jsonl
"""


def fill_templates(templates: tuple[str, ...], rng: random.Random) -> list[str]:
    """Fill the German template and the English ones with the same facts."""
    facts = {slot: rng.choice(options) for slot, options in SLOTS.items()}
    german = templates[0].format(**{slot: fact.de for slot, fact in facts.items()})
    english = {slot: fact.en for slot, fact in facts.items()}
    return [german, *(template.format(**english) for template in templates[1:])]


def make_pair(
    corpus: str, split: str, used_events: set[str], rng: random.Random
) -> tuple[str, str]:
    """Return a pair about an event that is not in `used_events`, and add the event to it."""
    german, english, headline = fill_templates(rng.choice(EVENTS), rng)
    while english in used_events:
        german, english, headline = fill_templates(rng.choice(EVENTS), rng)
    used_events.add(english)
    background = [
        fill_templates(templates, rng) for templates in rng.sample(BACKGROUND, rng.randint(1, 2))
    ]
    if corpus == "translation":
        # There are too few background sentences to hold any out, so they are for training alone.
        use_background = split == "train" and rng.random() < 0.2
        return (background[0][0], background[0][1]) if use_background else (german, english)
    side = 0 if corpus == "crosslingual" else 1
    return " ".join(sentence[side] for sentence in [[german, english], *background]), headline


def main(output_directory: Path) -> None:
    rng, used_events = random.Random(1), set[str]()
    (output_directory / "synthetic").mkdir(parents=True, exist_ok=True)
    manifest = "# SYNTHETIC news, made up from templates.\nvocab_size: 1000\ncorpora:\n"
    for name, splits in SPLIT_SIZES.items():
        task = "translate" if name == "translation" else "summarize"
        manifest += CORPUS_TEMPLATE.format(
            name=name, task=task, language="en" if name == "headlines" else "de"
        )
        for split, size in splits.items():
            with (output_directory / f"synthetic/{name}.{split}.jsonl").open(
                "w", encoding="utf-8"
            ) as file:
                for _ in range(size):
                    source, target = make_pair(name, split, used_events, rng)
                    record = {"source": source, "target": target, "synthetic": True}
                    print(json.dumps(record, ensure_ascii=False), file=file)
    (output_directory / "corpora.yaml").write_text(manifest, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Words after which a full stop may not end a sentence, in text of an unknown language."""

import regex

_ABBREVIATIONS = frozenset(
    """
    adm al apr approx assn aug ave brig capt co col corp dec dept det esp est etc feb fig gen gov
    hon inc incl jan lieut maj messrs no nos nov oct pres prof rep reps rev sec sen sens sep
    sept supt univ vol
    abb abs allg bd bsp ca dez dipl ehem entspr ev evtl exkl geb gebr gem hl ing inkl insb kath mag
    med mia min mio mill okt sog tel usw zzgl
    av avda dott dra mlle mme sig sra srta ud uds
    ул им проф акад тыс руб см стр
    """.split()  # noqa: SIM905
)
_ABBREVIATION_PATTERN = regex.compile(
    r"""
      \p{L}\p{M}*                                   # an initial
    | (?:\p{L}{1,4}\.)+\p{L}{1,2}                   # U.S., Ph.D.
    | \d{1,3} | (?:\d\d?\.)+\d\d? | [IVX]+          # an ordinal: 3. Mai, 24.12., Ludwig XIV.
    """,
    regex.VERBOSE,
)
_NO_VOWEL = regex.compile(r"[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]+")  # Mr, bzw

# The scripts whose sentences end in a danda, unless the writer uses a full stop instead.
DANDA_SCRIPTS = r"\p{Devanagari}\p{Bengali}\p{Gurmukhi}"
_DANDA_SCRIPT_WORD = regex.compile(rf"[{DANDA_SCRIPTS}.]+")
_SYLLABLE_OR_NUMBER = regex.compile(r"\X|\d{1,3}|.*\..*")  # or several, with full stops
_MONOSYLLABIC_VERBS = frozenset(
    "है हैं था थी थे थीं हूँ हूं हो हों की दी ली दें लें छ छु छौ छौं ਹੈ ਸੀ ਹਾਂ ਹੋ".split()  # noqa: SIM905
)
_VERB_ENDINGS = tuple("है हैं था थी थे ेगा ेगी ंगे छ छन् ्यो ियो भयो ছে ছিল ਹੈ ਹਨ".split())  # noqa: SIM905
# The names of Latin letters, which serve as initials, and titles.
_POLYSYLLABIC_ABBREVIATIONS = frozenset(
    """
    एफ एच आई एल एम एन आर एस एक्स वाई जेड डब्ल्यू श्रीमती इन्जि
    এফ এইচ আই এল এম এন আর এস মোসা ਐਮ ਐਸ ਆਰ
    """.split()  # noqa: SIM905
)


def is_abbreviation(word: str, has_danda: bool) -> bool:
    """Return whether `word`, followed by a full stop, may be an abbreviation or an ordinal.

    Args:
        word: The word, without that full stop.
        has_danda: Whether the text has a danda, in which case few of its sentences end otherwise.
    """
    if not word.isascii() and _DANDA_SCRIPT_WORD.fullmatch(word):
        if has_danda:
            return not word.endswith(_VERB_ENDINGS)
        return word in _POLYSYLLABIC_ABBREVIATIONS or bool(
            word not in _MONOSYLLABIC_VERBS and _SYLLABLE_OR_NUMBER.fullmatch(word)
        )
    return bool(
        word.lower() in _ABBREVIATIONS
        or _ABBREVIATION_PATTERN.fullmatch(word)
        or _NO_VOWEL.fullmatch(word)
    )

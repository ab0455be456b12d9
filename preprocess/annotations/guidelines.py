"""Constants of the annotation protocol: sheet columns, the score scale, and the instructions.

The command's parser imports this module, so it must stay free of imports.
"""

DEFAULT_BEST_COUNT = 500  # The size of the top-ranked subset, as in the CMHG paper's Table 3.

ITEM_COLUMN = "item"
ANNOTATOR_COLUMN = "annotator"
SCORE_COLUMN = "score"
FLAG_COLUMNS = {
    "incomplete": "part of the article is missing, so the title cannot match it",
    "text_quality": "the title has errors of spelling, grammar or sense that hinder the match",
    "other_issue": "anything else is plainly wrong between the title and the article",
}
SCORE_SCALE = {
    1: "unrelated to the article",
    2: "related, but misses the main theme",
    3: "partly connected, but inaccurate",
    4: "uncertain",
    5: "strongly connected, with some inconsistencies",
    6: "matches, with minor differences",
    7: "matches fully",
}

GUIDELINES = [
    "Judge how well each title matches its article.",
    "A long article goes on to the right, in the columns text 2, text 3 and so on.",
    "",
    "First put x in each column that applies. For a normal item, leave all three blank.",
    *(f"    {flag}: {description}" for flag, description in FLAG_COLUMNS.items()),
    "",
    f"Then give the title a whole number under {SCORE_COLUMN}, even if you marked an issue.",
    *(f"    {score}: {description}" for score, description in SCORE_SCALE.items()),
    "",
    "You may sort, hide or skip whole rows. "
    f"Leave the columns {ITEM_COLUMN} and {ANNOTATOR_COLUMN} as they are.",
]

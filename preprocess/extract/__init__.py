"""Extracts the publication date, title and text of saved pages, after Debnath and Giles.

`sources` reads a file, and `html` or `plain_text` parses it into a `Page`. `extractor` ranks
the candidates of `date_features` and `title_features` with the weights that `training` fits.

The code uses these newspaper terms:
    dateline: The block that shows the publication date.
    kicker: A short label above a title, such as the name of a section.
    masthead: The site's header above the article. It often shows the current date.
"""

from trunsum.runtime.requirements import import_optional

for _library in ("turbohtml", "babel", "nepali_datetime"):
    import_optional(_library, "news")

"""Detection of segments with nothing to translate, for which a model would invent a sentence."""

import regex

# Repetitions that can restart inside a token are bounded, which keeps the running time linear.
_FLAGS = regex.V1 | regex.VERBOSE
# In these scripts, prose can follow an address or a handle with no space between them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=Complex_Context}ー]"
_NAME_CHARACTER = rf"[\w--{_UNSPACED}]"
_HOST = rf"(?:[{_NAME_CHARACTER}\-]{{1,63}}+\.){{1,8}}{_NAME_CHARACTER}{{2,24}}+"
_PATH = rf"""(?:
    (?<=[/\\=\#_\-]) \w++                                       # /wiki/北京
  | [{_NAME_CHARACTER}[!-~]--["<>]]
)++"""
_ADDRESS = rf"""
    (?i: [a-z][a-z0-9+]{{1,15}}:// | www\. | (?:mailto|tel|urn|doi):(?=\w) ) {_PATH}
  | [{_NAME_CHARACTER}.+'\-]{{0,64}}+ @ {_HOST}                 # e-mail
  | [@\#] {_NAME_CHARACTER}++                                   # a handle or a hashtag
  | (?: ~?/(?=[\w.\-]{{1,64}}+/\w) | [~.]/ | [A-Za-z]:[\\/] | \\\\ ) {_PATH}
  | (?: [A-Za-z0-9_\-]{{1,64}}+ [./\\] ){{1,16}} (?<=\.)        # a domain or a file name
    [a-z][a-z0-9]{{1,5}}+ (?: [/?:] {_PATH} )? (?!\w)
"""
_CODE = r"""
    </? [a-z][a-z0-9]{0,15}+ (?: \ [\w\-]{1,32}+ = "[^"]{0,500}+" )*+ \ ?/?>
  | &\#?[A-Za-z0-9]{2,8}+; | \{\{\ ?[\w.]{1,64}+\ ?\}\} | \{[A-Za-z0-9_.]{1,64}+\}
  | (?:
        %[sdf] | \$[A-Z_]++ | --[a-z][a-z\-]*+
      | [A-Za-z_][A-Za-z0-9_.]{0,64}+ \(\)
      | [a-z0-9]{1,64}+ (?:_[a-z0-9]++){1,16}+ | [A-Z0-9]{1,64}+ (?:_[A-Z0-9]++){1,16}+
      | [a-z]{1,64}+ (?:[A-Z][a-z]++)++
      | v\d++ | 0x[0-9A-Fa-f]++ | \d++[xT]\d++Z?
      | (?=[A-Fa-f\-]{0,16}+\d) [0-9A-Fa-f][0-9A-Fa-f\-]{6,128}+    # a hash or a UUID
      | (?=[A-Z\-]{0,16}+\d) (?:[0-9\-]{0,16}+[A-Z]{1,4}+(?![A-Z])){1,16}+ \d*+     # A320
      | (?:ISBN|ISSN|IBAN|DOI) (?=:?\ [A-Z]{0,2}\d)
      | [IVX]{2,8}+ | [A-Za-z](?=[)\]])                             # a list or footnote label
      | [:;]-?[DPpOo]
      | (?<=\d\ ) (?: km/h | [kcm]?m[²³]? | [km]?g | ml | [kMGT](?:B|Wh?|Hz) | EUR | USD )
      | (?<=°) [CF]
    ) (?!\w)
"""
# U+2139, the information emoji, is a letter.
_NOT_A_LETTER = r"[\P{L}\p{Extended_Pictographic}]"
_UNTRANSLATABLE = regex.compile(
    rf"(?: (?<![A-Za-z0-9]) (?: {_ADDRESS} | {_CODE} ) | {_NOT_A_LETTER} )*+", _FLAGS
)


def is_untranslatable(segment: str) -> bool:
    """Return whether `segment` has no word of a natural language.

    Digits of any script, punctuation, symbols, emoji, URLs, e-mail addresses, handles, file paths
    and code-like tokens are not words. A blank segment has none.
    """
    return bool(_UNTRANSLATABLE.fullmatch(segment))

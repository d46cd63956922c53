"""Split text into words, also in scripts that put no spaces between them."""

import re
import unicodedata
from itertools import pairwise

KANA = "\u3041-\u30ff"
HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# Thai, Lao, Burmese, Khmer, the Tai scripts, Balinese and Javanese.
UNSPACED_LETTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\ua980-\uaadf"

_SYLLABLES = f"{HAN}{KANA}\ua000-\ua48f"  # The last are Yi's.
_WORD = re.compile(rf"([{UNSPACED_LETTERS}]{{2,}})|([{_SYLLABLES}]|[^\s{_SYLLABLES}{UNSPACED_LETTERS}]+|\S)")


def words(text: str) -> list[str]:
    """A text's words in lower case, without punctuation or symbols.

    A Chinese or Japanese character counts as a word. In Thai and its like each pair of neighbouring letters
    does, since any two sentences share most of their single letters.
    """
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u200b", " ")
    # By category, not by \w, which would break Indic and Arabic words at their vowel marks.
    spaced = "".join(" " if unicodedata.category(each)[0] in "PS" else each for each in folded)
    found: list[str] = []
    for letters, word in _WORD.findall(spaced):
        found += [word] if word else map("".join, pairwise(letters))
    return found

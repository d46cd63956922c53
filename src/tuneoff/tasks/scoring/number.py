"""The `number` scorer: find the final answer in a worked solution, and compare values."""

import re
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

from tuneoff.tasks.scoring.numerals import NUMBER, Number, plain, value_of
from tuneoff.tasks.scoring.score import UNPARSED, Score
from tuneoff.tasks.scoring.text import normalise

FinalAnswer = Number | str

_ABSOLUTE_TOLERANCE = Fraction(1, 10**6)
_RELATIVE_TOLERANCE = Fraction(1, 10**5)
_LONGEST_STATEMENT = 1000
_MOST_STATEMENTS = 20
_MOST_WORDS_IN_AN_ANSWER = 4

_NEXT_QUESTION = re.compile(r"\n[#* ]{0,8}(?:Question|Problem|Q|Instruction|User|Human)(?: \d{1,3})?\**:")
# Markers open with a literal where they can, which `re` finds many times faster than a look-behind.
_HASHES = re.compile(r"####(?<!#####)(?!#|[ *]{0,4}\d{1,2}[.):] [*A-Za-z])")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BRACE = re.compile(r"[{}]")
_TAG = re.compile(r'<answer>|"(?:final_)?answer" ?: ?"?')
_FINAL_ANSWER = re.compile(r"final answer\b[* ]{0,4}(?:is\b|[:=\n])", re.IGNORECASE)
_ANSWER_IS = re.compile(r"answer (?:is|would be|will be)\b(?! not\b)", re.IGNORECASE)
_ANSWER_LABEL = re.compile(r"\banswer\**:", re.IGNORECASE)
_A_LABEL = re.compile(r"A(?<![^\n]A):")
_END_OF_SENTENCE = re.compile(r'\n|</answer>|(?<=[.!?]) +(?=[A-Z])|"?, ?"\w+":|" ?\}')
_CLAUSE = re.compile(r"[,;:] | (?:so|is|are|was|were|be|equals) ")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_STEP = re.compile(r"Step \d|.*:$")
_ASIDE = re.compile(r"(?<=\w) \([^()]*\)")
# Only at the start of a stated answer: elsewhere, "5 100 dollar bills" is as likely.
_SPACED_THOUSANDS = re.compile(r"\A-?\d{1,3}(?: \d{3})+(?![\d/-])")
_CALCULATION = re.compile(r"<<[^<>]{0,200}>>")
_SYMBOLIC = re.compile(r"\\[a-zA-Z]|[√π]|(?<!m)\^|^[(\[].*,|\d:\d|^-?\d*[a-z]? ?[-+*] ?\d*[a-z]?\b(?<=\w)$")


def score_number(output: str, reference: str) -> Score:
    given = final_answer(output)
    if given is None:
        return UNPARSED
    wanted = final_answer(reference)
    return Score(float(_same(given, _as_text(reference) if wanted is None else wanted)))


def _same(given: FinalAnswer, wanted: FinalAnswer) -> bool:
    if isinstance(given, str) or isinstance(wanted, str) or given.denominator == wanted.denominator == 1:
        return given == wanted
    return abs(Fraction(given) - wanted) <= min(_ABSOLUTE_TOLERANCE, abs(_RELATIVE_TOLERANCE * wanted))


def final_answer(text: str) -> FinalAnswer | None:
    """The answer that a text marks as such, or else its last number."""
    if alone := NUMBER.fullmatch(text):
        return _value(alone)
    text = before_next_question(text)
    if (marked := marked_statement(text)) is not None:
        return _read(marked)
    bare = plain(_CALCULATION.sub("", text))
    if len(bare.split(maxsplit=3)) <= 3 and _is_symbolic(bare.strip()):
        return _as_text(bare)
    return _likeliest_number(bare)


def before_next_question(text: str) -> str:
    """A text without the next question, which a model that fails to stop goes on to invent."""
    text = text.lstrip()
    following = _NEXT_QUESTION.search(text)
    if following and (NUMBER.search(before := text[: following.start()]) or marked_statement(before)):
        return before
    return text


def marked_statement(text: str) -> str | None:
    """What follows the strongest marker of an answer."""
    return next(filter(str.strip, _statements(text)), None)


def _statements(text: str) -> Iterator[str]:
    # GSM8K's marker ends a solution, so the first one counts. Markdown uses it for headings too.
    hashes = list(islice(_HASHES.finditer(text), _MOST_STATEMENTS))
    for mark in hashes:
        statement = _sentence_after(text, mark)
        if NUMBER.match(plain(statement).lstrip("* ")):
            yield statement
    # The others can be second thoughts, so the last one counts.
    for mark in _last_first(_BOX, text):
        yield _boxed(text, mark.end())
    says_answer = "answer" in text.lower()
    for marker in (_TAG, _FINAL_ANSWER, _ANSWER_IS) if says_answer else ():
        for mark in _last_first(marker, text):
            statement = _sentence_after(text, mark)
            if NUMBER.search(statement) or len(statement.split()) <= _MOST_WORDS_IN_AN_ANSWER:
                yield statement
    # These also open a whole solution or head a section, so they count only if no working follows.
    labels = _last_first(_ANSWER_LABEL, text) if says_answer else []
    for mark in [*labels, *_last_first(_A_LABEL, text), *reversed(hashes)]:
        statement = _sentence_after(text, mark)
        rest = text[mark.end() : mark.end() + _LONGEST_STATEMENT].partition(statement or "\n")[2]
        if not NUMBER.search(rest) or NUMBER.fullmatch(plain(statement).strip("*. ")):
            yield statement


def _last_first(marker: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return list(marker.finditer(text))[: -_MOST_STATEMENTS - 1 : -1]


def _sentence_after(text: str, mark: re.Match[str]) -> str:
    rest = text[mark.end() : mark.end() + _LONGEST_STATEMENT].lstrip(":* \t\r\n")
    rest = rest.removeprefix("\\[").removeprefix("$$").lstrip()
    return _END_OF_SENTENCE.split(rest, maxsplit=1)[0]


def _boxed(text: str, start: int) -> str:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + _LONGEST_STATEMENT):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[start : brace.start()]
    return ""


def _read(statement: str) -> FinalAnswer:
    if alone := NUMBER.fullmatch(statement):
        return _value(alone)
    result = _ASIDE.sub("", plain(_CALCULATION.sub("", statement))).rpartition("=")[2].strip()
    bare = _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), result.strip("*. "))
    if _is_symbolic(bare):
        return _as_text(bare)
    # In "she has 3 bags, so 24 in 2 days", the conclusion opens the last clause that has a number.
    places = [bare] if NUMBER.match(bare) else [*_in_bold(result), *reversed(_CLAUSE.split(bare))]
    number = next(filter(None, map(NUMBER.search, places)), None)
    return _value(number) if number else _as_text(bare)


def _is_symbolic(text: str) -> bool:
    """Whether this is an expression, such as 2\\sqrt{3} or (1, 2), that no one number in it stands for."""
    return not NUMBER.fullmatch(text) and bool(_SYMBOLIC.search(text[:_LONGEST_STATEMENT]))


def _likeliest_number(text: str) -> FinalAnswer | None:
    """The last number, unless the line that holds it sets just one in bold."""
    for line in reversed(text.splitlines()):
        bold = _in_bold(line)
        if last := deque(NUMBER.finditer(bold[0] if len(bold) == 1 else line), maxlen=1):
            return _value(last[0])
    return None


def _in_bold(line: str) -> list[str]:
    return [each for each in _BOLD.findall(line) if NUMBER.search(each) and not _STEP.match(each)]


def _value(number: re.Match[str]) -> FinalAnswer:
    value = value_of(number)
    return number[0] if value is None else value


def _as_text(text: str) -> str:
    return normalise(plain(text).strip("*.!\"' ")).replace(" ", "")

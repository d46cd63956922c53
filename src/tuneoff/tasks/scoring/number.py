"""The `number` scorer: find the final answer in a worked solution, and compare values."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice

from tuneoff.tasks.scoring.judgement import UNPARSED, Judgement
from tuneoff.tasks.scoring.numerals import NUMBER, plain, value_of
from tuneoff.tasks.scoring.text import normalise

Answer = Fraction | str

_ABSOLUTE_TOLERANCE = Fraction(1, 10**6)
_RELATIVE_TOLERANCE = Fraction(1, 10**5)
_LONGEST_STATEMENT = 1000
_MOST_STATEMENTS = 20
_MOST_WORDS_IN_AN_ANSWER = 4

_NEXT_QUESTION = re.compile(r"\n[#* ]{0,8}(?:Question|Problem|Q|Instruction|User|Human)(?: \d{1,3})?\**:")
_HASHES = re.compile(r"(?<!#)####(?!#)")
_NUMBERED_HEADING = re.compile(r"[ *]*\d+[.):] +[*A-Za-z]")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BRACE = re.compile(r"[{}]")
_TAG = re.compile(r"<answer>")
_FINAL_ANSWER = re.compile(r"final answer\b[* ]{0,4}(?:is\b|[:=\n])", re.IGNORECASE)
_ANSWER_IS = re.compile(r"answer (?:is|would be|will be)\b(?! not\b)", re.IGNORECASE)
_LABEL = re.compile(r"(?:\b[Aa]nswer|\bANSWER|^A)\**:", re.MULTILINE)
_END_OF_SENTENCE = re.compile(r"\n|</answer>|(?<=[.!?]) +(?=[A-Z])")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_ASIDE = re.compile(r"(?<=\w) \([^()]*\)")
_CALCULATION = re.compile(r"<<[^<>]{0,200}>>")
_SYMBOLIC = re.compile(r"\\[a-zA-Z]|[√π]|(?<!m)\^|^[(\[].*,|\d:\d|^-?\d*[a-z]? ?[-+*] ?\d*[a-z]?\b(?<=\w)$")


def judge_number(output: str, reference: str) -> Judgement:
    given = final_answer(output)
    if given is None:
        return UNPARSED
    wanted = final_answer(reference)
    if isinstance(given, Fraction) and isinstance(wanted, Fraction):
        tolerance = min(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * abs(wanted))
        return Judgement(float(abs(given - wanted) <= tolerance))
    return Judgement(float(given == (_as_text(reference) if wanted is None else wanted)))


def final_answer(text: str) -> Answer | None:
    """The answer that a text marks as such, or else its last number."""
    text = own_part(text)
    if (marked := marked_statement(text)) is not None:
        return _read(marked)
    bare = plain(_CALCULATION.sub("", text))
    if len(bare.split(maxsplit=3)) <= 3 and _is_symbolic(bare.strip()):
        return _as_text(bare)
    return _emphasised(bare.rstrip().rpartition("\n")[2]) or _last_number(bare)


def own_part(text: str) -> str:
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
    for mark in islice(_HASHES.finditer(text), _MOST_STATEMENTS):
        statement = _sentence_after(text, mark)
        opens_with_number = NUMBER.match(plain(statement).lstrip("* "))
        if opens_with_number and not _NUMBERED_HEADING.match(text, mark.end()):
            yield statement
    # The others can be second thoughts, so the last one counts.
    for mark in _last_first(_BOX.finditer(text)):
        yield _boxed(text, mark.end())
    for marker in (_TAG, _FINAL_ANSWER, _ANSWER_IS):
        for mark in _last_first(marker.finditer(text)):
            statement = _sentence_after(text, mark)
            if NUMBER.search(statement) or len(statement.split()) <= _MOST_WORDS_IN_AN_ANSWER:
                yield statement
    # These also open a whole solution or head a section, so they count only if little else follows.
    for marker in (_LABEL, _HASHES):
        for mark in _last_first(marker.finditer(text)):
            statement = _sentence_after(text, mark)
            rest = text[mark.end() : mark.end() + _LONGEST_STATEMENT].partition(statement or "\n")[2]
            if not NUMBER.search(rest) or NUMBER.fullmatch(plain(statement).strip("*. ")):
                yield statement


def _last_first(marks: Iterable[re.Match[str]]) -> Iterator[re.Match[str]]:
    return reversed(deque(marks, maxlen=_MOST_STATEMENTS))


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


def _read(statement: str) -> Answer:
    result = _ASIDE.sub("", plain(_CALCULATION.sub("", statement))).rpartition("=")[2].strip()
    bare = result.strip("*. ")
    if _is_symbolic(bare):
        return _as_text(bare)
    if opening := NUMBER.match(bare):
        return _value(opening)
    answer = _emphasised(result) or _last_number(result)
    return _as_text(bare) if answer is None else answer


def _is_symbolic(text: str) -> bool:
    """Whether this is an expression, such as 2\\sqrt{3} or (1, 2), that no one number in it stands for."""
    return not NUMBER.fullmatch(text) and bool(_SYMBOLIC.search(text[:_LONGEST_STATEMENT]))


def _emphasised(line: str) -> Answer | None:
    answers = [_last_number(bold) for bold in _BOLD.findall(line) if not bold.endswith(":")]
    return answers[0] if len(answers) == 1 else None


def _last_number(text: str) -> Answer | None:
    last = deque(NUMBER.finditer(text), maxlen=1)
    return _value(last[0]) if last else None


def _value(number: re.Match[str]) -> Answer:
    value = value_of(number)
    return number[0] if value is None else value


def _as_text(text: str) -> str:
    return normalise(plain(text).strip("*.!\"' ")).replace(" ", "")

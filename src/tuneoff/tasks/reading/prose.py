"""A file of running text, as passages."""

from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby

from tuneoff.tasks.reading.row import Request, Row
from tuneoff.tasks.reading.text_file import read_lines

# About 500 tokens of English, which the smallest contexts hold.
PASSAGE_CHARACTERS = 2000


def read_prose(request: Request, encoding: str) -> Iterator[Row]:
    """A row for each paragraph, or for each line of a file that has no paragraphs."""
    lines = enumerate(read_lines(request.path, encoding), start=1)
    if _has_paragraphs(read_lines(request.path, encoding)):
        groups = (list(group) for _, group in groupby(lines, key=lambda line: line[1].isspace()))
    else:
        groups = ([line] for line in lines)
    for group in groups:
        paragraph = "\n".join(line.rstrip() for _, line in group)
        for passage in _cut_passages(paragraph):
            yield Row(f"{request.path}, line {group[0][0]}", ("text",), [passage])


def _has_paragraphs(lines: Iterable[str]) -> bool:
    from_first_text = dropwhile(str.isspace, lines)
    from_first_gap = dropwhile(str.strip, from_first_text)
    return any(map(str.strip, from_first_gap))


def _cut_passages(text: str) -> Iterator[str]:
    """Cut a long text at the ends of lines or sentences where it has them, else between words."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            breaks = (text.rfind(mark, end - PASSAGE_CHARACTERS // 2, end) for mark in ("\n", ". ", " "))
            end = next((at + 1 for at in breaks if at >= 0), end)
        if passage := text[start:end].strip():
            yield passage
        start = end

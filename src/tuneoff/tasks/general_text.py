"""Text that has nothing to do with the task, on which forgetting is measured."""

from importlib.resources import files

from tuneoff.errors import InputError
from tuneoff.spec.data import Source
from tuneoff.tasks.reading import Request, read_rows


def load_texts(source: Source | None) -> list[str]:
    """The `text` of each row of a source. With none, a dozen bundled passages that a model wrote."""
    if source is None:
        bundled = files("tuneoff.tasks").joinpath("general_text.txt").read_text(encoding="utf-8")
        return bundled.strip().split("\n\n")
    rows = read_rows(Request(source, expected=frozenset({"text"})))
    # Corpora such as WikiText keep their blank lines as rows.
    texts = [text for row in rows if (text := row.text("text")).strip()]
    if source.max_characters:
        texts = [text for text in texts if len(text) <= source.max_characters]
    if not texts:
        raise InputError(f"{source.path}: there is no text to measure forgetting on. Name another source.")
    return texts

"""Ids of stages. An id hashes only what changes its stage's result."""

from typing import Any

from tuneoff.files import digest
from tuneoff.spec.section import Section

_ID_LENGTH = 12


def id_of(*parts: Any) -> str:
    return digest(parts)[:_ID_LENGTH]


def settings_of(section: Section, exclude: Any) -> dict[str, Any]:
    """A section as it is hashed: without defaults, so that a setting added later keeps existing ids."""
    return section.model_dump(mode="json", exclude=exclude, exclude_defaults=True)

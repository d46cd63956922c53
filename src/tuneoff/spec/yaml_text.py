"""Read YAML 1.2 within limits, and explain its mistakes."""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from tuneoff.decoding import decode
from tuneoff.errors import InputError

MOST_BYTES = 1 << 20
MOST_DEPTH = 32
MOST_VALUES = 200_000

# Dates, a lone = and digits after a zero are names here: of a revision, a sheet or a candidate.
_TEXT = re.compile(r"\d{4}-\d.*|=|0[\dbox]\w*")
# What a copy from a chat or a web page brings along.
_CODE_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(\r?\n.*\n)```\s*\Z", re.DOTALL)
_ODD_SPACE = "[\u00a0\u2002-\u200b\u202f\u3000]"
_ODD_SPACE_IN_LAYOUT = re.compile(rf"^[ -]*([\w.]+: *)?{_ODD_SPACE}", re.MULTILINE)
_ODD_SPACE_IN_VALUE = re.compile(rf"(^-?|:){_ODD_SPACE}|{_ODD_SPACE}$")
_RETYPE_SPACES = "a space here is a no-break or other special one, which YAML takes for text; type it again"
_CURES = {
    r"'\\t'": " Indent with spaces, not tabs.",
    "escape": " Put text that holds backslashes in single quotes.",
    "expected|allowed|cannot start|unhashable": (
        " Check the indentation, and put quotes around text that holds braces or colons."
    ),
}


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} cannot be the name of a file.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 20} MiB, too large for a study. Is it a data file?")
    return parse_yaml(_CODE_FENCE.sub(r"\1\2", decode(content, str(path))), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MOST_DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):  # Of an anchor's name used again, which YAML allows.
            root = yaml.compose(text)
        return root and yaml.constructor.construct_document(_validated(root))
    except MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1, error.problem
        if "max_depth" in problem:
            problem = f"values are nested more than {MOST_DEPTH} deep"
        cure = next((cure for sign, cure in _CURES.items() if re.search(sign, problem)), "")
        if cure and (odd := _ODD_SPACE_IN_LAYOUT.search(text)):
            line, problem, cure = len(text[: odd.end()].splitlines()), _RETYPE_SPACES, ""
        raise InputError(f"{origin}, line {line}: {problem}.{cure}") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{origin}: {str(error).splitlines()[0]}.") from None
    except (AssertionError, AttributeError, LookupError, OverflowError, TypeError):
        # ruamel.yaml trusts a value to fit its tag, and a version to be one that it knows.
        raise InputError(f"{origin}: a `!!` tag or `%` line does not fit. Leave it out.") from None


def _validated(root: Node) -> Node:
    """Refuse what ruamel.yaml takes: special spaces, aliases that multiply, a key repeated beside `<<`."""
    waiting = [(root, 0)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return root
        node, depth = waiting.pop()
        if depth > MOST_DEPTH:
            break
        if isinstance(node, SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
            first: dict[str, Node] = {}
            for key, _ in node.value:
                if isinstance(key, ScalarNode) and first.setdefault(key.value, key) is not key:
                    raise _mistake(key, f"the key {key.value!r} is given twice; keep one")
        elif isinstance(node, ScalarNode) and not node.style:
            if _ODD_SPACE_IN_VALUE.search(node.value):
                raise _mistake(node, _RETYPE_SPACES)
            if _TEXT.fullmatch(node.value):
                node.tag = "tag:yaml.org,2002:str"
    raise ValueError(f"it expands to more than {MOST_VALUES:,} values or {MOST_DEPTH} levels")


def _mistake(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

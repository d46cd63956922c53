"""PEFT's experiment folders become one study, with a candidate for each."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.interop.columns import fit_columns
from tuneoff.interop.folders import Experiment, read_tree
from tuneoff.spec import Study, load_study
from tuneoff.spec.load import as_list
from tuneoff.spec.overrides import overridden
from tuneoff.spec.yaml_text import read_yaml

METAMATHQA_STUDY = Path(__file__).with_name("metamathqa.yaml")

_MOST_CHARACTERS = 1300
_SECTIONS = ("model", "train", "generate")
Written = dict[str, Any]


def load_experiments(path: StrPath, overrides: Iterable[str] = ()) -> Study:
    """The study for one experiment folder or a tree of them, on the MetaMathQA task.

    Overrides win over the folders' own keys, and their paths start at the working directory.
    Whatever had to be ignored is reported through `warnings`.
    """
    study, ignored = read_experiments(path, overrides)
    for message in ignored:
        warnings.warn(message, stacklevel=2)
    return study


def read_experiments(path: StrPath, overrides: Iterable[str] = ()) -> tuple[Study, list[str]]:
    """As `load_experiments`, with the warnings returned."""
    overrides = as_list(overrides)
    of_candidates = [text for text in overrides if text.strip().startswith(("candidates.", "candidates="))]
    general = [text for text in overrides if text not in of_candidates]
    task = read_yaml(METAMATHQA_STUDY)
    experiments = read_tree(Path(path))
    studies = [_alone(experiment, task, general) for experiment in experiments]
    _require_agreement("query_template", "data.prompt=TEXT", experiments, [s.data.prompt for s in studies])
    _require_agreement("seed", "seeds=3", experiments, [list(s.possible_seeds) for s in studies])
    study = load_study(_together(studies), of_candidates)
    return fit_columns(study), [text for experiment in experiments for text in experiment.warnings]


def _alone(experiment: Experiment, task: Written, overrides: Sequence[str]) -> Study:
    """The study of one experiment. Its keys are the study's own here, where the overrides reach them."""
    params = experiment.params
    sections = {name: task[name] | section for name, section in params.sections().items()}
    # PEFT measures the query, a space and the response; we measure the filled-in prompt and target.
    most_characters = _MOST_CHARACTERS - 1 + len(params.prompt.replace("{query}", ""))
    train = task["data"]["train"] | {"max_characters": most_characters}
    own = {
        "data": task["data"] | {"prompt": params.prompt, "train": train},
        "seeds": [params.seed],
        "candidates": [{"name": experiment.name, "method": experiment.method, "options": experiment.options}],
    }
    Study.parse(task | sections | own, str(experiment.folder))  # Its own mistakes name the folder.
    return Study.parse(overridden(task | sections | own, overrides, Path.cwd()), "--set")


def _require_agreement(key: str, cure: str, experiments: list[Experiment], values: list[Any]) -> None:
    for experiment, value in zip(experiments, values, strict=True):
        if value != values[0]:
            raise InputError(
                f"{experiments[0].folder} and {experiment.folder} differ in {key} ({values[0]!r:.80} and "
                f"{value!r:.80}), which all candidates of a study share. Choose one for all, as in "
                f"--set {cure}, or run the folders apart and give both results to `tuneoff compare`."
            )


def _together(studies: list[Study]) -> Written:
    """The study takes the commonest value of each setting, and a candidate keeps those that differ."""
    written = [study.model_dump(mode="json", exclude_unset=True) for study in studies]
    common = {name: _commonest([each[name] for each in written]) for name in _SECTIONS}
    candidates = [
        each["candidates"][0]
        | {
            name: {
                key: value for key, value in each[name].items() if (key, value) not in common[name].items()
            }
            for name in _SECTIONS
        }
        for each in written
    ]
    return written[0] | common | {"candidates": candidates}


def _commonest(sections: list[Written]) -> Written:
    common = {}
    for key in sections[0]:
        values = [section[key] for section in sections]
        value = max(values, key=values.count)
        # A candidate's mapping is merged into the study's, so it would inherit keys that it left out.
        if not isinstance(value, dict) or values.count(value) == len(values):
            common[key] = value
    return common

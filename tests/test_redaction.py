from pathlib import Path

import pytest

from tuneoff.redaction import redact_path, redact_text


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        ("No such file: '/home/ann/My Data/a.csv'", "No such file: 'a.csv'"),
        ("/srv/a.csv has 3/4 of /srv/o'neil/b.csv.", "a.csv has 3/4 of b.csv."),
        ("Every row has the label '/a/b' in /srv/a.csv", "Every row has the label '/a/b' in a.csv"),
        ("Models differ (/srv/a, /srv/b).", "Models differ (a, b)."),
        (r"Cannot read C:\Users\Ann Lee\a.csv, or 'D:\\x\\b.csv'", "Cannot read a.csv, or 'b.csv'"),
        (r"\\server\share\a.csv and C:/Users/ann/b.csv", "a.csv and b.csv"),
        ("mlflow:file:///home/ann/runs", "mlflow:file://runs"),
        ("Compare /work/study/out/runs, not /old/work/study/out.", "Compare out/runs, not out."),
    ],
)
def test_a_path_in_a_message_is_cut_to_its_name_or_to_the_base(message, shared):
    assert redact_text(message, Path("/work/study")) == shared


@pytest.mark.parametrize(
    "message",
    [
        "See https://example.org/a/b, hf:owner/name/config:train, ../a/b and ~/a/b.",
        "</think> and </s>, 3 tokens / s, /no_think, 2026/01/02",
        "It raised for the output '/usr/bin/ls' and the reference '/bin/ls'.",
        "Thin classes, with few training rows to learn from: '/api/users' (3), '/api/orders' (4).",
    ],
)
def test_what_only_looks_like_a_path_stays(message):
    assert redact_text(message) == message


def test_no_path_is_written_from_the_root_or_from_above_the_home_folder():
    for base in Path.home().parents:
        assert redact_path(str(Path.home() / "a.csv"), base) == "a.csv"

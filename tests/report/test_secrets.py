"""What a study of any sources knows, and its report must not tell."""

import pytest
from compare.stored import right, store_study
from report.showcase import of_outputs, page_data

from tuneoff.report import write_report
from tuneoff.spec import Adapter, Endpoint, ModelSettings, Outputs
from tuneoff.store import JobFolder


def reports(out):
    return "".join(write_report(out, out=out / name).read_text() for name in ("r.html", "r.md", "r.csv"))


@pytest.mark.parametrize("host", ["zebrafinch.example", "zebrafinch", "[fd00::2eb7]"])
def test_an_endpoints_address_is_in_no_name_cause_command_or_study(tmp_path, host):
    url = f"http://{host}:8123/okapi/v1"
    endpoint = {"url": url, "model": "/home/okapi/model.gguf"}
    results = {url: {"spec": {"source": Endpoint(endpoint=endpoint)}}}
    study = {"candidates": [{"name": url, "endpoint": endpoint}]}
    command = ("run", "s.yaml", "--out", "out", "--set", f"candidates.served.endpoint.url={url}")
    candidates = {"a": [right(9)], url: ["failed"]}
    out = store_study(tmp_path / "out", candidates, results=results, study=study, command=command)
    run = JobFolder(next(out.glob("runs/http*")))
    cause = f"{url} has not answered. The server sent status 502 (no route to {host}:8123)."
    run.write_result(run.read_result().model_copy(update={"cause": cause}))
    text = reports(out)
    assert "a server has not answered" in text
    assert "model.gguf" in text
    assert [secret for secret in (host.strip("[]"), "okapi", "8123") if secret in text] == []


def test_paths_leave_the_names_of_outputs_and_adapters_which_stay_distinct(tmp_path):
    first, second, third = (f"/home/zebrafinch/{name}" for name in ("a/out.csv", "b/out.csv", "adapter"))
    model = {"model": ModelSettings(name="/home/zebrafinch/base"), "model_digest": "m", "backend": "auto"}
    sources = {name: Outputs(file=name, outputs_digest=name[-9]) for name in (first, second)}
    sources[third] = Adapter(**model, adapter=third, adapter_digest="d")
    results = {name: {"spec": {"source": source}} for name, source in sources.items()}
    candidates = {first: [right(100)], second: [right(300)], third: [right(9)]}
    text = reports(store_study(tmp_path, candidates, results=results))
    assert "zebrafinch" not in text
    assert page_data(tmp_path / "r.html")["pairwise"]["names"] == ["out.csv #2", "out.csv", "adapter"]
    assert "Take out.csv #2, which" in text


def test_neither_other_fields_nor_the_nearest_neighbours_training_targets_are_quoted(tmp_path):
    references = [f"the reply to number {at}" for at in range(12)]
    train = [(f"question {at} again", f"zebrafinch {at} gets the reply") for at in range(12)]
    rows = [{"customer": f"okapi {at}"} for at in range(12)]
    out = of_outputs(tmp_path, references, {"a": references}, train=train, rows=rows, metric="f1")
    assert "zebrafinch" in next(out.glob("runs/tfidf*/predictions.jsonl")).read_text()
    assert "okapi" in next(out.glob("data/items-*.json")).read_text()
    text = reports(out)
    assert "(a training target, not shown)" in text
    assert [secret for secret in ("zebrafinch", "okapi", str(tmp_path)) if secret in text] == []

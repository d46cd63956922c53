"""Read a `spec.json` of format 1, which had one kind of spec and one id for all stages."""

from typing import Any

from tuneoff.spec import Seen


def upgrade_spec(old: dict[str, Any]) -> dict[str, Any]:
    """The same job in today's fields.

    One digest of all three splits stands in for each stage's own, until `study/migration.py` narrows them.
    """
    role, train, data = old["role"], old["train"], old["data"]
    losses = old["metric"]["name"] == "loss"
    source = {key: old[key] for key in ("model", "model_digest", "backend")}
    if role != "baseline":
        source |= {
            "seed": old["seed"],
            "method": old["method"],
            "train": train,
            "data_digest": data["digest"],
        }
        if not losses and (train["validate_by"] == "metric" or old["method"]["peft_type"] == "LILY"):
            source["validation"] = {"data_digest": data["digest"]} | _some(old, "generate", "metric")
    new = _some(old, "name", "origin") | {"source": source, "tokens": _some(data, "folder", "digest")}
    if role == "search":
        source["train"] = train | {"lr": train["lr"][0]}
        return new | {"job": "search", "rates": train["lr"], "reserve_rates": old["reserve_rates"]}
    predict = {"data_digest": data["digest"], "items_digest": data["test_digest"], "losses": losses}
    new |= {"predict": predict | _some(old, "generate"), "general_text": old["general_text"]}
    if role == "forecast":
        return new | {"job": "profile"}
    new |= {"job": "run", "baseline": role == "baseline"} | _some(old, "metric", "sinks")
    if role != "baseline" and (split := old["origin"].get("data", {}).get("train")):
        examples = Seen.examples_in(train["steps"], train["batch_size"], split["rows"])
        new["seen"] = {"examples": examples} | _some(split, "rows", "digest")
    return new


def _some(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: fields[key] for key in keys}

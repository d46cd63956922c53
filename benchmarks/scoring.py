"""How often the `number` scorer agrees with published labels, and its speed beside math-verify's.

python benchmarks/scoring.py DATA_FOLDER

The folder holds graded-gsm8k/outputs.jsonl, graded-boxed/outputs.jsonl and gsm8k/{train,test}.jsonl, as
docs/benchmarks.md describes. The two scorers take turns on blocks of outputs, so a busy machine slows both.
"""

import argparse
import time
from pathlib import Path

import math_verify

from tuneoff.files import read_jsonl
from tuneoff.tasks import get_scorer

BLOCK_ROWS = 100


def score_with_math_verify(output: str, reference: str) -> float:
    return float(math_verify.verify(math_verify.parse(reference), math_verify.parse(output)))


def compare(name: str, rows: list[dict]) -> None:
    scorers = {"number": get_scorer("number"), "math-verify": score_with_math_verify}
    for scorer in scorers.values():
        scorer(r"So $\boxed{\frac{1}{2}}$.", "0.5")  # Leaves imports and compiled patterns out of the time.
    seconds, agreed = dict.fromkeys(scorers, 0.0), dict.fromkeys(scorers, 0)
    for start in range(0, len(rows), BLOCK_ROWS):
        block = rows[start : start + BLOCK_ROWS]
        for key, scorer in scorers.items():
            began = time.perf_counter()
            scores = [scorer(row["output"], row["gold"]) for row in block]
            seconds[key] += time.perf_counter() - began
            agreed[key] += sum(score == row["label"] for score, row in zip(scores, block, strict=True))

    print(f"{name}, {len(rows):,} outputs")
    for key in scorers:
        share, microseconds = agreed[key] / len(rows), 1e6 * seconds[key] / len(rows)
        print(f"  {key:<12} agrees on {agreed[key]:,} ({share:.2%}), {microseconds:,.0f} us an output")
    print(f"  number is {seconds['math-verify'] / seconds['number']:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    for name in ("graded-gsm8k", "graded-boxed"):
        compare(name, list(read_jsonl(data / name / "outputs.jsonl")))
    answers = [
        row["answer"] for part in ("train", "test") for row in read_jsonl(data / f"gsm8k/{part}.jsonl")
    ]
    accepted = sum(map(get_scorer("number"), answers, answers))
    print(f"GSM8K references accepted against themselves: {accepted:,.0f} of {len(answers):,}")


if __name__ == "__main__":
    main()

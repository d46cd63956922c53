"""CPU time and peak memory of reading, splitting and tokenising MetaMath-sized rows, at two sizes.

python benchmarks/data.py [--rows 40000 400000] [--repeats 3]

The rows are synthetic, with MetaMathQA's four columns, in one JSON array as it is published. Each
measurement is a fresh process. A few rows hold an emoji, which makes Python's text four times as large.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from statistics import median

QUERY_WORDS, RESPONSE_WORDS = 40, 90


def write_rows(path: Path, rows: int) -> None:
    chance = random.Random(0)
    words = files("tuneoff").joinpath("tasks/general_text.txt").read_text(encoding="utf-8").split()
    # Worked solutions are full of numbers, which take more tokens than words do.
    words += [f"{chance.randrange(500)} = {chance.randrange(5000)}" for _ in range(len(words) // 8)]

    def prose(mean_words: int) -> str:
        return " ".join(chance.choices(words, k=chance.randint(mean_words // 2, mean_words * 3 // 2)))

    with path.open("w", encoding="utf-8") as file:
        for number in range(rows):
            query, response = prose(QUERY_WORDS), f"{prose(RESPONSE_WORDS)}\nThe answer is: {number % 997}"
            query += " \N{THINKING FACE}" * (number % 1000 == 999)
            row = {"type": "GSM_AnsAug", "query": query, "original_question": query, "response": response}
            file.write(("[\n" if number == 0 else ",\n") + json.dumps(row, ensure_ascii=False))
        file.write("\n]\n")


def measure(path: Path, model: str) -> dict[str, float]:
    from transformers import AutoTokenizer

    from tuneoff.spec import DataSettings
    from tuneoff.tasks import audit, get_metric, load_task, tokenize

    tokenizer = AutoTokenizer.from_pretrained(model)
    marks = [time.process_time()]
    task = load_task(DataSettings(train=path))
    marks.append(time.process_time())
    tokenized = tokenize(task, tokenizer, path.with_suffix(".tokens"))
    marks.append(time.process_time())
    summaries = audit(task, tokenized, tokenizer, [get_metric(task.default_metric)]).splits
    marks.append(time.process_time())
    # A child starts with its parent's peak, so the parent imports nothing large and holds no rows.
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {
        "file MiB": path.stat().st_size / 2**20,
        "M tokens": sum(summary.tokens for summary in summaries.values()) / 1e6,
        "read s": marks[1] - marks[0],
        "tokenise s": marks[2] - marks[1],
        "audit s": marks[3] - marks[2],
        "total s": marks[3] - marks[0],
        "peak MiB": peak_bytes / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[40_000, 400_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.model)))
        return

    results: dict[int, list[dict[str, float]]] = {rows: [] for rows in arguments.rows}
    with tempfile.TemporaryDirectory() as folder:
        for rows in results:
            write_rows(Path(folder, f"{rows}.json"), rows)
        for rows in arguments.rows * arguments.repeats:
            command = [
                sys.executable,
                __file__,
                f"--model={arguments.model}",
                f"--measure={folder}/{rows}.json",
            ]
            results[rows].append(json.loads(subprocess.check_output(command)))

    small, large = arguments.rows
    print(f"{'rows':<12}{small:>12,}{large:>12,}{large / small:>10.1f}x")
    for key in results[small][0]:
        low, high = (median(result[key] for result in results[rows]) for rows in (small, large))
        print(f"{key:<12}{low:>12,.1f}{high:>12,.1f}{high / low:>10.1f}x")


if __name__ == "__main__":
    main()

"""`tuneoff doctor`: its checks as they end, in plain text that can be pasted into a bug report."""

import textwrap
from collections import Counter
from dataclasses import asdict

import typer

from tuneoff.cli import output
from tuneoff.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Try every path that this machine has, offline and with a tiny random model."""
    from tuneoff.study.doctor import run_checks
    from tuneoff.toolkit import describe_environment, environment_report

    if not as_json:
        print(environment_report(), flush=True)
    checks = []
    try:
        for check in run_checks():
            checks.append(check)
            if not as_json:
                log = "\n" + textwrap.indent(check.log, " " * 4) if check.log else ""
                print(f"{check.status:<8} {check.name}: {check.detail}{log}", flush=True)
    except KeyboardInterrupt:
        raise typer.Exit(output.INTERRUPTED) from None

    counts = Counter(check.status for check in checks)
    if as_json:
        output.print_json({"environment": describe_environment(), "checks": list(map(asdict, checks))})
    else:
        print(f"\n{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped.")
    if counts["failed"]:
        raise typer.Exit(output.SOME_RUNS_FAILED)

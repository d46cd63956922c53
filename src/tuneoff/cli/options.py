"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

import typer

StudyFile = Annotated[
    Path,
    typer.Argument(
        metavar="STUDY", help="A study file, or a folder of PEFT's experiments.", show_default=False
    ),
]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the runs.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in train.steps=100."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace a file that tuneoff did not write.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

Metric = Annotated[str | None, typer.Option(metavar="NAME", help="Show the scores stored under this.")]
Margin = Annotated[float | None, typer.Option(help="A difference that does not matter.")]
Prefer = Annotated[Literal["memory", "time", "size"], typer.Option(help="What breaks a tie.")]
MaxMemory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Pick among those that train in this, as in 24GiB.")
]
MaxSize = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Pick among those whose saved weights fit in this.")
]
MaxForgetting = Annotated[
    float | None, typer.Option(metavar="LOSS", help="Pick among those that forget at most this.")
]

Base = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Where the base model is now, if it has moved.")
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let the base model run its own Python code.")
]

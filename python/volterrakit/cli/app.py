"""The commands and their options. Each imports its work when it runs, so that help is quick."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from volterrakit.cli.choices import Choices, ModelFamily, PenaltyName

# The library's messages advise on its own arguments. These are the options that stand for them.
OPTION_WORDS = {
    "penalty='auto'": "--penalty auto",
    "penalty=None": "--penalty none",
    "a SeparableVolterraNetwork": "--model svn",
    "A StateSpaceNetwork": "--model ssn",
    "basis=Laguerre(12)": "--laguerre 12",
    "a Laguerre or Kautz basis": "--laguerre",
    " Use outliers='drop' to leave them out, or outliers='keep'.": " Use --penalty auto.",
    ", or initial='zero' if records start from rest": "",
    " Raise max_iter for a closer fit.": "",
}

app = typer.Typer(
    help="Identify nonlinear dynamic systems from input-output recordings.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, **more)


File = Annotated[Path, Argument(metavar="FILE", help="Text, xlsx, mat, npy, npz or wav.")]
Saved = Annotated[Path, Argument(metavar="MODEL", help="A file from --save or model.save.")]
Inputs = Annotated[
    list[str], option("NAME...", "Input channels, by name or by position from 1.", "--input")
]
Skip = Annotated[bool, Option("--skip-missing", help="Treat empty cells and NaN as gaps.")]


@app.command()
def fit(
    file: File,
    inputs: Inputs,
    output: Annotated[str, option("NAME", "The output channel.")],
    output_file: Annotated[Path | None, option("FILE", "Take the output from here.")] = None,
    model: Annotated[
        ModelFamily, Option(help="Volterra, separable, perceptron or state-space model.")
    ] = ModelFamily.volterra,
    order: Annotated[
        int | None, option("Q", "The highest order. By default 3, or as many as sizes.", min=1)
    ] = None,
    lags: Annotated[int | None, option("M", "Use this many plain lags.", min=1)] = None,
    laguerre: Annotated[
        str | None, option("L[,L...]", "Use this many Laguerre functions, or so many by order.")
    ] = None,
    pole: Annotated[float | None, option("A", "The Laguerre pole. By default, chosen.")] = None,
    delay: Annotated[
        str | None,
        option("N|auto", "Dead time in samples. The default basis finds its own."),
    ] = None,
    penalty: Annotated[
        PenaltyName | None, Option(help="auto by default; none is least squares.")
    ] = None,
    skip_missing: Skip = False,
    rate: Annotated[float | None, option("HZ", "The sampling rate, for the report.")] = None,
    holdout: Annotated[float, option("SHARE", "Keep this much of the end for scoring.")] = 0.2,
    save: Annotated[Path | None, option("MODEL", "Write the model here.")] = None,
    report: Annotated[Path | None, option("PAGE.html", "Write a page of figures here.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a model to a recording, and compare it with a linear one."""
    choices = Choices.of(model, order, lags, laguerre, pole, delay, penalty, holdout, rate)
    from volterrakit.cli.fit import run_fit

    run_fit(file, inputs, output, output_file, choices, skip_missing, save, report, json)


@app.command()
def predict(
    model: Saved,
    file: File,
    inputs: Inputs,
    to: Annotated[Path | None, option("OUT.csv", "By default, standard output.")] = None,
    skip_missing: Skip = False,
) -> None:
    """Write a saved model's prediction as CSV."""
    from volterrakit.cli.predict import run_predict

    run_predict(model, file, inputs, to, skip_missing)


@app.command()
def show(model: Saved) -> None:
    """Describe a saved model."""
    from volterrakit.estimators.loading import load

    typer.echo(load(model).summary())


@app.command()
def demo() -> None:
    """Recover the kernels of a simulated system, then fit a million samples."""
    from volterrakit.cli.demo import run_demo

    run_demo()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. Bad input exits with status 2 and one message."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell("Warning", message)
        try:
            app(_repeat_input(arguments), prog_name="volterrakit")
        except (ValueError, OSError, MemoryError) as error:
            is_system = isinstance(error, OSError) and error.filename
            _tell("Error", f"{error.filename}: {error.strerror}." if is_system else error)  # type: ignore[union-attr]
            sys.exit(2)


def _tell(kind: str, message: object) -> None:
    text = " ".join(str(message).split("\n"))
    for argument, words in OPTION_WORDS.items():
        text = text.replace(argument, words)
    typer.echo(f"{kind}: {text}", err=True)


def _repeat_input(arguments: Sequence[str]) -> list[str]:
    """`--input a b` as `--input a --input b`, since an option takes a fixed number of values."""
    spelled, is_listing = [], False
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous == "--input" or argument.startswith("--input="):
            is_listing = True
        elif argument.startswith("-"):
            is_listing = False
        elif is_listing:
            spelled.append("--input")
        spelled.append(argument)
    return spelled

"""What every command does: take shared groups of options, and end in one line when something is wrong."""

import dataclasses
import functools
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from estimand.errors import EstimationError
from estimand.report.text import printable

# The library's advice names Python's arguments and attributes. These are the command's.
_WORDING = {
    r"`(skipped|failed)` says why": "--json says why",
    r"A kernel density, es\.KDE\(\),": "A kernel density, from `estimand density`,",
    r"are in to_frame\(\)": "are in --json and --table",
    r"\bgive resolution\b=?": "give --resolution",
    r"es\.Censored is for": "--censored is for",
    r"(Binomial needs a value for n), which .*": r"\1; give --trials",
    r"give the response once: .*": "the formula needs a response, as in 'y ~ x'",
    r"; give one, or estimate it by es\.fit": "; write them in brackets",
    r"make the stream with sketch=True": "start a new stream with a file that has some",
    r"^expected non-negative integer$": "--seed must not be negative",
    r"in `by`": "in --by",
    r"; pass it in context=\{\.\.\.\}": "",
    r'\bprior="(\w+)"': r"--prior \1",
    r"\b(weights|trials|offset|period|neighbours|exposure|by)=(?=[ ,;.]|$)": r"--\1",
    r"\bprecision_weights=": "--precision-weights",
}


def reworded(text: str, is_clock: bool = False) -> str:
    if is_clock:
        text = re.sub(r"(?<=steps of )0\.\d+", lambda hours: f"{60 * float(hours[0]):.3g} min", text)
    for pattern, replacement in _WORDING.items():
        text = re.sub(pattern, replacement, text)
    return text


def tell(message: object) -> None:
    print(f"estimand: {printable(reworded(' '.join(str(message).splitlines())))}", file=sys.stderr)


def _message(error: Exception) -> object:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "there is not enough memory for this" if isinstance(error, MemoryError) else error


def command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for an option for each of its fields."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if dataclasses.is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def run(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: tell(message)
                grouped = {name: groups[name](**{key: given.pop(key) for key in members[name]}) for name in groups}
                function(**given, **grouped)
        except BrokenPipeError:
            raise  # Typer ends quietly, as a command should when `head` has seen enough
        except (ValueError, TypeError, EstimationError, NotImplementedError, OSError, MemoryError) as error:
            tell(_message(error))
            raise typer.Exit(1) from None

    own = [p for name, p in parameters.items() if name not in groups]
    flat = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *(p for group in members.values() for p in group.values()))]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    # Click keeps the lines of a paragraph that begins with a backspace.
    run.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("Examples:", "\b\nExamples:")
    return run

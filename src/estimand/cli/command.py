"""What every command does: take shared groups of options, and end in one line when something is wrong."""

import dataclasses
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import click

from estimand.errors import EstimationError
from estimand.report.text import printable

# The library's advice names Python's arguments and attributes. These are the command's.
_WORDING = {
    r"`(skipped|failed)` says why": "--json says why",
    r"A kernel density, es\.KDE\([\w=.]*\),": "A kernel density, from `estimand density`,",
    r"are in to_frame\(\)": "are in --json and --table",
    r"\bgive resolution\b=?": "give --resolution",
    r"es\.Censored is for": "--censored is for",
    r"(Binomial needs a value for n), which .*": r"\1; give --trials",
    r"give the response once: .*": "the formula needs a response, as in 'y ~ x'",
    r"; give one, or estimate it by es\.fit": "; write them in brackets",
    r"censored values have no sufficient statistics; make the stream with sketch=True": (
        "this stream keeps only sums of exact values, so it cannot take censored ones, and is unchanged; "
        "start a new stream that has this file first, and then the earlier ones"
    ),
    r"make the stream with sketch=True": "start a new stream with a file that has some, or with --detection-limit",
    r"fit a family such as es\.Weibull\(\) instead": "use `estimand fit`, with --family empirical to assume no shape",
    r"^expected non-negative integer$": "--seed must not be negative",
    r"the response must be one column of values, but it is a single .*": "this model takes no censored response",
    r"in `by`": "in --by",
    r"; pass it in context=\{\.\.\.\}": "",
    r'\bprior="(\w+)"': r"--prior \1",
    r"\b(weights|trials|offset|period|neighbours|exposure|by)=(?=[ ,;.]|$)": r"--\1",
    r"outside truncated=": "beyond --truncate-below or --truncate-above",
    r"^kind must be one of HC": "--hc must name one of HC",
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


class Described(NamedTuple):
    """What a parameter's annotation says of it. An argument has no `flags`, and an option's default to its name."""

    metavar: str | None
    help: str
    flags: tuple[str, ...] | None
    # Of the commands that share its group, those that have it. By default, all.
    commands: tuple[str, ...] = ()


def option(metavar: str | None, help: str, *flags: str) -> Described:
    return Described(metavar, help, flags)


def argument(metavar: str, help: str) -> Described:
    return Described(metavar, help, None)


def _parameter(own: inspect.Parameter) -> click.Parameter:
    kind, (metavar, help, flags, _) = get_args(own.annotation)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    repeats = get_origin(kind) is list
    kind = get_args(kind)[0] if repeats else get_args(kind) or kind
    settings: dict[str, Any] = {
        "type": click.Path(path_type=Path) if kind is Path else kind,
        "metavar": metavar,
        "required": own.default is own.empty,
        "callback": (lambda _, __, given: list(given) or None) if repeats else None,
    }
    if own.default not in (own.empty, None):
        settings["default"] = own.default
    if flags is None:
        return click.Argument([own.name], nargs=-1 if repeats else 1, **settings)
    flags = flags or (f"--{own.name.replace('_', '-')}",)
    return click.Option([*flags, own.name], help=help, multiple=repeats, is_flag=kind is bool or None, **settings)


def _help(function: Callable[..., None], parameters: list[inspect.Parameter]) -> str:
    described = (get_args(own.annotation)[1] for own in parameters)
    arguments = "".join(f"  {own.metavar}: {own.help}\n" for own in described if own.flags is None)
    # Click keeps the lines of a paragraph that begins with a backspace.
    return inspect.cleandoc(function.__doc__ or "").replace("Examples:", f"\b\nArguments:\n{arguments}\n\b\nExamples:")


def _members(group: Any, name: str) -> dict[str, inspect.Parameter]:
    every = inspect.signature(group).parameters
    return {key: own for key, own in every.items() if name in (get_args(own.annotation)[1].commands or [name])}


def command(function: Callable[..., None]) -> click.Command:
    """A parameter whose type is a dataclass stands for an option for each of its fields."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: own.annotation for name, own in parameters.items() if dataclasses.is_dataclass(own.annotation)
    }
    members = {name: _members(group, function.__name__) for name, group in groups.items()}

    def run(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: tell(message)
                grouped = {name: groups[name](**{key: given.pop(key) for key in members[name]}) for name in groups}
                function(**given, **grouped)
        except BrokenPipeError:
            raise  # Click ends quietly, as a command should when `head` has seen enough
        except (ValueError, TypeError, EstimationError, NotImplementedError, OSError, MemoryError) as error:
            tell(_message(error))
            sys.exit(1)

    flat = [own for name, own in parameters.items() if name not in groups]
    flat += [own for group in members.values() for own in group.values()]
    return click.Command(
        function.__name__, callback=run, params=list(map(_parameter, flat)), help=_help(function, flat)
    )

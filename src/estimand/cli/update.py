"""The command that adds rows to a saved stream."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

import estimand as es
from estimand.cli import models
from estimand.cli.command import argument, option, tell
from estimand.cli.fitting import split_priors, wants_labels
from estimand.cli.inputs import By, Hold, Observations, Reading, Recording
from estimand.cli.outputs import GroupedOutput
from estimand.cli.questions import Questions
from estimand.cli.records import print_json
from estimand.cli.targets import check_place, is_same_file
from estimand.data.files.cells import name_key
from estimand.data.files.table import FileTable
from estimand.data.weights import values_of
from estimand.errors import DataError, EstimationError
from estimand.inference.result import count

# Fewer rows than this can come again by chance.
_TELLING_ROWS = 10


def _add(stream: Any, table: FileTable, seen: Observations, again: bool, is_piped: bool) -> list[str]:
    """Add the rows that the stream has not had, and return notes. Each of its `sources` is "rows:digest:column"."""
    column, earlier = name_key(seen.name), [source.split(":", 2) for source in stream.sources]
    digests = table.digests({len(table), *(int(source[0]) for source in earlier if source[0].isdecimal())})
    repeats = [length for length, digest in digests.items() if [str(length), digest, column] in earlier and not again]
    known = max((n for n in repeats if n >= _TELLING_ROWS or (n == len(table) and not is_piped)), default=0)
    notes = []
    if earlier and earlier[-1][-1] != column:
        notes.append(f"the column is {column}, but the stream's last rows came from {earlier[-1][-1]}")
        if table.matches(earlier[-1][-1]) and not again:
            raise ValueError(f"{notes[0]}; --again adds it anyway")
    if known:
        which = "its rows were" if known == len(table) else f"its first {count(known)} rows were"
        notes.append(f"{which} added before, and are skipped; --again adds them anyway")
        seen.options["weights"] = np.where(
            np.arange(len(table)) < known, 0.0, values_of(seen.options.get("weights", 1.0))
        )
    if known < len(table):
        stream.update(seen.data, **seen.options)
        stream.sources.append(f"{len(table)}:{digests[len(table)]}:{column}")
    return notes


def _stream(path: Path, saved: Any, model: Any, seen: Observations, options: dict[str, Any]) -> Any:
    """A new stream, or the saved one if what the command line says of it is so."""
    options = {name: value for name, value in options.items() if value is not None}
    if any(map(np.ndim, options.get("truncated", ()))):
        raise ValueError("a stream is truncated at numbers, and not at a column")
    if saved is None:
        if model is None and (seen.period or isinstance(seen.data, dict) or getattr(seen.data, "dtype", 0) == "O"):
            raise ValueError("a stream of times, angles, labels or several columns needs --family")
        return es.Online(model, sketch=isinstance(seen.data, es.Censored) or None, **options)
    if model is not None and model != saved.model:
        raise ValueError(f"{path} holds a stream for {saved.model or 'any family'}, not {model}; leave out --family")
    for name, value in options.items():
        if not np.array_equal(value, (own := saved.state()["options"][name])):
            raise ValueError(f"{path} was started with {name} {own}, which cannot change to {value}")
    return saved


def update(
    state: Annotated[Path, argument("STATE.json", "The stream. It is created if it does not exist.")],
    files: Annotated[list[str] | None, argument("[FILE]...", "Rows to add; - is standard input.")] = None,
    column: Annotated[list[str] | None, option("COLUMN", "Needed if the files have several. Repeatable.")] = None,
    family: Annotated[str | None, option("MODEL", "For a new stream. Without it, the families are ranked.")] = None,
    hold: Hold = None,
    prior: Annotated[list[str] | None, option("PRIOR", "As for posterior. The result is then a posterior.")] = None,
    half_life: Annotated[float | None, option("ROWS", "For a new stream: forget old rows at this rate.")] = None,
    by: By = None,
    again: Annotated[bool, option(None, "Add rows even if they were added before.")] = False,
    *,
    questions: Questions,
    recording: Recording,
    output: GroupedOutput,
    reading: Reading,
) -> None:
    """Add rows to a saved stream, and show its fit so far.

    The stream keeps a summary of constant size. Rows that it has had before are skipped. If any file is refused,
    the stream stays as it was.

    Examples:
      estimand update spent.json examples/shop.csv --column spent --family lognormal
      estimand update spent.json --quantile 0.99
    """
    files = files or []
    check_place(state, "the stream")
    if (hold or prior) and not family:
        raise ValueError("--hold and --prior need --family")
    if not files and not state.exists():
        raise ValueError(f"there is no stream {state} yet; name the files to start it with, or - for standard input")
    if not files and (any((column, family, half_life, by, again)) or (recording, reading) != (Recording(), Reading())):
        raise ValueError("those options describe rows to add; name their files, or - for standard input")
    stream = es.load(state) if state.exists() else None
    if stream is not None and not isinstance(stream, es.Online):
        raise ValueError(f"{state} is not a stream that takes files; give a new name to start one")
    if any(is_same_file(path, state) for path in output.targets.values()):
        raise ValueError(f"an output would overwrite {state}, which is the stream; give another name")
    output.check(state, *files, has_groups=by or (stream and stream.state()["keys"]))
    named, joint = split_priors(prior or [])
    notes, had = [], len(stream.sources) if stream else 0
    for file in files:
        with reading.table(file, column or ()) as source:
            labels = wants_labels([family or ""]) or isinstance(getattr(stream, "model", None), es.Categorical)
            seen = recording.read(source, column, labels, by=by)
            model = models.model(family, hold or [], named, seen.period) if family else None
            options = {name: seen.options.pop(name, None) for name in ("truncated", "resolution")}
            stream = _stream(state, stream, model, seen, options | {"half_life": half_life, "prior": joint})
            own = _add(stream, source, seen, again, is_piped=file == "-")
            notes += [f"{'standard input' if file == '-' else file}: {note}" for note in (*source.notes, *own)]
    assert stream is not None
    if changed := len(stream.sources) > had:
        stream.save(state)
    for note in notes:
        tell(note)
    try:
        found = stream._result()
    except (DataError, EstimationError) as error:
        if not changed:
            raise
        tell(f"the rows are added, but there is no fit yet: {error}")
        return print_json({"n": stream.n}) if output.as_json else None
    return output.show(found, questions)

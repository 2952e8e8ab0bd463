"""The command that adds rows to a saved stream."""

import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import estimand as es
from estimand.cli import models
from estimand.cli.added.arrival import Arrival, Decision
from estimand.cli.added.sources import Origin, text_sources_in
from estimand.cli.command import argument, option, tell
from estimand.cli.inputs import By, EmptyFileError, Hold, Observations, ReadOptions, Recording
from estimand.cli.outputs import GroupedOutput, tell_of_rows
from estimand.cli.questions import Questions
from estimand.cli.records import json_text
from estimand.cli.remembered import Description, listed, recording_of, with_learnt
from estimand.cli.targets import check_place, is_same_file
from estimand.data.frames import Labels
from estimand.data.grouping import hashed
from estimand.errors import DataError, EstimationError
from estimand.report.files import is_private
from estimand.report.saved import save

_QUIET_WAIT_SECONDS = 5


@contextmanager
def _turn(state: Path) -> Iterator[None]:
    """One update at a time. Saving replaces the stream's own file, so the lock is on another."""
    from filelock import FileLock, Timeout  # which brings asyncio

    real = state.resolve()
    lock = FileLock(real.with_name(f".{real.name}.lock"), mode=0o664)
    try:
        held = lock.acquire(_QUIET_WAIT_SECONDS)
    except Timeout:
        tell(f"waiting for another update of {state} to end")
        held = lock.acquire()
    with held:
        yield


def _with_keys(seen: Observations, earlier: list[Any]) -> Observations:
    """A file gives the key 7 as a number or as text, according to its other keys. It is one group either way."""
    if "by" not in seen.options:
        return seen
    by = {}
    for index, (name, column) in enumerate(seen.options["by"].items()):
        own = (key[index] if isinstance(key, tuple) and index < len(key) else key for key in earlier)
        spellings, labels = {str(key): key for key in own}, hashed(column.tolist())
        by[name] = Labels(labels.codes, [spellings.get(str(key), key) for key in labels.levels])
    return seen._replace(options=seen.options | {"by": by})


def _check_undescribed(stream: es.Online, description: Description) -> None:
    """A stream from Python, or from the first release, does not know which columns its rows came from."""
    if description.is_silent_on("observed") and stream.has_censored_rows and "limits" not in description.learnt:
        raise ValueError(
            "the stream has censored rows, so give --observed, --censored or --upper; or --observed '' if all are exact"
        )
    if description.is_silent_on("weights") and text_sources_in(stream.sources) and stream.has_weighted_rows:
        raise ValueError("the stream has weighted rows, so give --weights; or --weights '' if these have none")


def _stream(path: Path, saved: Any, model: Any, seen: Observations, options: dict[str, Any], has_limits: bool) -> Any:
    """A new stream, or the saved one if what the command line says of it is so."""
    options = {name: value for name, value in options.items() if value is not None}
    if any(map(np.ndim, options.get("truncated", ()))):
        raise ValueError("a stream is truncated at numbers, and not at a column")
    if saved is None:
        if model is None and (seen.period or isinstance(seen.data, dict) or getattr(seen.data, "dtype", 0) == "O"):
            raise ValueError("a stream of times, angles, labels or several columns needs --family")
        return es.Online(model, sketch=has_limits or isinstance(seen.data, es.Censored) or None, **options)
    if model is not None and model != saved.model:
        raise ValueError(f"{path} holds a stream for {saved.model or 'any family'}, not {model}; leave out --family")
    for name, value in options.items():
        if not np.array_equal(value, (own := saved.options[name])):
            raise ValueError(f"{path} was started with {name} {own}, which cannot change to {value}")
    return saved


def _saved(state: Path) -> es.Online | None:
    stream = es.load(state) if state.exists() else None
    if stream is not None and not isinstance(stream, es.Online):
        raise ValueError(f"{state} is not a stream that takes files; give a new name to start one")
    return stream


def _shown(stream: es.Online, output: GroupedOutput, questions: Questions, notes: list[str], is_changed: bool) -> str:
    try:
        found = stream.answer()
    except (DataError, EstimationError) as error:
        if not is_changed:
            raise
        notes.append(f"the rows are added, but there is no fit yet: {error}")
        return json_text({"n": stream.n}) if output.as_json else ""
    return output.prepare(found, questions, None, None, {})


def _save(stream: es.Online, state: Path, had_rows: bool) -> None:
    # Once is enough for a stream that is updated every minute.
    was_told = had_rows and (is_private(state) or os.name != "posix")
    if save(stream, state) and not was_told:
        tell_of_rows(state, f"`estimand predict {shlex.quote(str(state))} --save FIT.json` saves the fit alone")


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
    skip_overlap: Annotated[bool, option(None, "Where a file differs from an earlier version, add the rest.")] = False,
    *,
    questions: Questions,
    recording: Recording,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Add rows to a saved stream, and show its fit so far.

    The stream keeps a summary of bounded size, and remembers which columns to use and how. Rows that it has had before
    are skipped. If the command fails, the stream stays as it was.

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
    of_rows = (column, family, half_life, by, again, skip_overlap, recording != Recording(), reading != ReadOptions())
    if not files and any(of_rows):
        raise ValueError("those options describe rows to add; name their files, or - for standard input")
    if again and skip_overlap:
        raise ValueError("give only one of --again and --skip-overlap")
    if any(is_same_file(state, other) for other in [*map(str, output.targets.values()), *files]):
        raise ValueError(f"{state} is the stream, so it cannot be rows to add, and an output would overwrite it")
    named, joint = models.split_priors(prior)
    notes: list[str] = []
    empty: list[EmptyFileError] = []
    with _turn(state) if files else nullcontext():
        stream = _saved(state)
        output.check(*files, has_groups=by or (stream and stream.group_keys))
        before, had_rows = (list(stream.sources), stream.holds_rows) if stream else ([], False)
        for file in files:
            sources, origin = (
                stream.sources if stream else [],
                Origin.of(file, state, reading.sheet, reading.drop_lines),
            )
            description = Description.of(recording, reading, sources, column=column, by=by)
            if stream:
                _check_undescribed(stream, description)
            with ExitStack() as stack:
                try:
                    table = stack.enter_context(description.reading(reading).table(file, description.wanted))
                except EmptyFileError as error:
                    empty.append(error)
                    notes.append(f"{error}, so it is skipped")
                    continue
                table.learnt |= description.learnt
                given = description.settled(table, may_change=again)
                is_categorical = isinstance(getattr(stream, "model", None), es.Categorical)
                labels = is_categorical or models.wants_labels([family or ""])
                seen = recording_of(given).read(table, listed(given, "column"), labels, by=listed(given, "by"))
                has_limits = isinstance(seen.data, es.Censored) or reading.start_date or reading.detection_limit
                if has_limits and description.is_silent_on("observed"):
                    table.learnt["limits"] = True  # the cells themselves say which values are censored
                model = seen.suited(models.model(family, hold, named)) if family else None
                options = {name: seen.options.pop(name, None) for name in ("truncated", "resolution")}
                stream = _stream(
                    state,
                    stream,
                    model,
                    seen,
                    options | {"half_life": half_life, "prior": joint},
                    "limits" in table.learnt,
                )
                seen = _with_keys(seen, stream.group_keys)
                arrival = Arrival(
                    sources, table, seen, origin, with_learnt(given, table), Decision(again, skip_overlap)
                )
                arrival.add_to(stream)
                stream.of_column(stream.column or (None if isinstance(seen.data, dict) else seen.name))
                own = (*table.notes, *description.notes, *arrival.notes)
                notes += [f"{'standard input' if file == '-' else file}: {note}" for note in own]
        if files and len(empty) == len(files):
            raise empty[0]
        assert stream is not None
        text = _shown(stream, output, questions, notes, is_changed=stream.sources != before)
        # Last, so that an update which fails has added nothing, and can be run again.
        if stream.sources != before:
            _save(stream, state, had_rows)
    for note in notes:
        tell(note)
    if text:
        print(text)

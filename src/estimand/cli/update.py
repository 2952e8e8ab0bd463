"""The command that adds rows to a saved stream."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

import estimand as es
from estimand.cli import models, records
from estimand.cli.command import tell
from estimand.cli.fitting import GroupTable, check_table, split_priors, wants_labels
from estimand.cli.inputs import By, Hold, Observations, Reading, Recording, option
from estimand.cli.outputs import Output, Shown, check_target
from estimand.cli.shown import Questions, shown_fit, shown_groups, shown_posterior
from estimand.data.files.table import FileTable
from estimand.errors import DataError, EstimationError
from estimand.inference.result import count

# Fewer rows than this can come again by chance.
_TELLING_ROWS = 10


def _rows_seen(table: FileTable, name: str, sources: list[str], is_piped: bool) -> tuple[int, str]:
    """How many of the table's first rows the stream has had, and the table's own entry for `sources`."""
    lengths = {int(source.partition(":")[0]) for source in sources} | {len(table)}
    entries = {length: f"{length}:{digest}" for length, digest in table.digests(lengths, name).items()}
    known = [length for length, entry in entries.items() if entry in sources]
    telling = [length for length in known if length >= _TELLING_ROWS or (length == len(table) and not is_piped)]
    return max(telling, default=0), entries[len(table)]


def _stream(path: Path, saved: Any, model: Any, options: dict[str, Any]) -> Any:
    """A new stream, or the saved one if what the command line says of it is so."""
    options = {name: value for name, value in options.items() if value is not None}
    if saved is None:
        return es.Online(model, **options)
    state = saved.state()
    if model is not None and model != saved.model:
        raise ValueError(f"{path} holds a stream for {saved.model or 'any family'}, not {model}; leave out --family")
    for name, value in options.items():
        if not np.array_equal(value, (own := state.get("options", {}).get(name))):
            raise ValueError(f"{path} was started with {name} {own}, which cannot change to {value}")
    return saved


def _is_bayesian(stream: Any) -> bool:
    return stream.model is not None and bool(stream.model._priors or stream.state().get("options", {}).get("prior"))


def result_so_far(stream: Any) -> Any:
    return stream.select() if stream.model is None else stream.posterior() if _is_bayesian(stream) else stream.fit()


def _shown(stream: Any, seen: Observations | None, questions: Questions, table: Path | None) -> Shown:
    found, is_bayesian = result_so_far(stream), _is_bayesian(stream)
    # The last batch is not the stream's data, so there is none for a histogram.
    seen = seen and seen._replace(data=None)
    if isinstance(found, Mapping):
        return shown_groups(found, questions, table, records.posterior_record if is_bayesian else records.best_record)
    return shown_posterior(found, questions, seen) if is_bayesian else shown_fit(found, seen, questions)


def update(
    state: Annotated[Path, Argument(metavar="STATE.json", help="The stream. It is created if it does not exist.")],
    files: Annotated[list[str] | None, Argument(metavar="[FILE]...", help="Rows to add; - is standard input.")] = None,
    column: Annotated[list[str] | None, option("COLUMN", "Needed if the files have several. Repeatable.")] = None,
    family: Annotated[str | None, option("MODEL", "For a new stream. Without it, the families are ranked.")] = None,
    hold: Hold = None,
    prior: Annotated[list[str] | None, option("PRIOR", "As for posterior. The result is then a posterior.")] = None,
    half_life: Annotated[float | None, option("ROWS", "For a new stream: forget old rows at this rate.")] = None,
    by: By = None,
    table: GroupTable = None,
    again: Annotated[bool, option(None, "Add rows even if they were added before.", "--again")] = False,
    *,
    questions: Questions,
    recording: Recording,
    output: Output,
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
    check_target(state, "the stream", *files)
    output.check(str(state), *files)
    check_table(table, by or (["saved"] if state.exists() else None), str(state), *files)
    if output.save and output.save.resolve() == state.resolve():
        raise ValueError("--save is for the fit, and needs a file other than the stream's")
    if (hold or prior) and not family:
        raise ValueError("--hold and --prior need --family")
    if not files and not state.exists():
        raise ValueError(f"there is no stream {state} yet; name the files to start it with, or - for standard input")
    stream = es.load(state) if state.exists() else None
    if stream is not None and not hasattr(stream, "sources"):
        raise ValueError(f"{state} is a saved result and not a stream; give a new name to start one")
    named, joint = split_priors(prior or [])
    seen, changed = None, False
    for file in files:
        with reading.table(file, column or ()) as source:
            labels = wants_labels([family or ""]) or isinstance(getattr(stream, "model", None), es.Categorical)
            seen = recording.read(source, column, labels, by=by)
            if any(map(np.ndim, seen.options.get("truncated", ()))):
                raise ValueError("a stream is truncated at numbers, and not at a column")
            text = family or ("VonMises" if seen.period and stream is None else None)
            options = {name: seen.options.pop(name, None) for name in ("truncated", "resolution")}
            model = text and models.model(text, hold or [], named, seen.period)
            stream = _stream(state, stream, model, options | {"half_life": half_life, "prior": joint})
            known, entry = _rows_seen(source, seen.name, [] if again else stream.sources, file == "-")
            for note in source.notes:
                tell(f"{file}: {note}")
            if known:
                which = "its rows were" if known == len(source) else f"its first {count(known)} rows were"
                tell(f"{file}: {which} added before, and are skipped; --again adds them anyway")
                weights = seen.options.get("weights", np.ones(len(source)))
                seen.options["weights"] = np.where(np.arange(len(source)) < known, 0.0, weights)
            if known < len(source):
                stream.update(seen.data, **seen.options)
                stream.sources.append(entry)
                changed = True
    if not files:
        model = family and models.model(family, hold or [], named, recording.period)
        _stream(state, stream, model, {"half_life": half_life, "prior": joint})
    if changed:
        stream.save(state)
    try:
        shown = _shown(stream, seen, questions, table)
    except (DataError, EstimationError) as error:
        if not changed:
            raise
        tell(f"the rows are added, but there is no fit yet: {error}")
        shown = Shown(stream, list, lambda: {"n": stream.n})
        output = Output(output.as_json)
    output.show(shown)

"""The commands that use a saved result: predict and sample."""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np

import estimand as es
from estimand.cli import applied, models
from estimand.cli.blocks import BLOCK_ROWS, TableBlock, print_with
from estimand.cli.command import argument, option
from estimand.cli.inputs import Columns, ReadOptions
from estimand.cli.outputs import Json, Output
from estimand.cli.questions import UntestedQuestions
from estimand.cli.records import is_posterior, print_json
from estimand.data.files.options import listed
from estimand.data.files.write import write_csv
from estimand.progress import progress
from estimand.results.result import common_dist

Group = Annotated[str | None, option("KEY", "Which group of a result that was fitted --by; for several keys, a,b.")]
_DRAWN_AT_ONCE = 250_000
# Each of these rows has an answer for each of a posterior's draws.
_ASKED_AT_ONCE = 1000


def _loaded(path: str, group: str | None, whole: bool = False) -> Any:
    """One fit, posterior, regression or distribution; or if `whole` allows them, groups or a ranking."""
    found = es.load(path)
    if hasattr(found, "update"):
        found = found.answer() if isinstance(found, es.Online) else found.fit()
    if isinstance(found, Mapping) and (group is not None or not whole):
        keys = {",".join(map(str, key)) if isinstance(key, tuple) else str(key): key for key in found}
        if group not in keys:
            raise ValueError(f"{path} has groups; give --group one of {listed(keys)}")
        found = found[keys[group]]
    elif group is not None:
        raise ValueError(f"{path} has no groups, so --group does not apply")
    return found if whole else getattr(found, "best", found)


def _found(model: str, group: str | None, whole: bool = False) -> Any:
    """A saved result, or a written distribution."""
    if os.path.isfile(model) or model.lower().endswith(".json"):
        return _loaded(model, group, whole)
    if group is not None:
        raise ValueError("--group is for a saved result")
    return models.model(model)


def _distribution(found: Any) -> Any:
    dist = found.predictive if is_posterior(found) else common_dist(found, found)
    if not hasattr(dist, "sample"):
        raise ValueError(f"a saved {type(found).__name__} has no distribution to use")
    return dist


def predict(
    model: Annotated[str, argument("MODEL", "What --save or update wrote, or a distribution such as 'Gamma(2, 1)'.")],
    file: Annotated[str | None, argument("[FILE]", "New rows; - is standard input.")] = None,
    columns: Columns = None,
    mean: Annotated[bool, option(None, "Intervals for the mean, and not for a new observation.")] = False,
    scale: Annotated[str | None, option("fitted|original", "For kriging; original undoes a log or a power.")] = None,
    above: Annotated[float | None, option("X", "For kriging, add the chance of a value above X.")] = None,
    group: Group = None,
    *,
    questions: UntestedQuestions,
    output: Output,
    reading: ReadOptions,
) -> None:
    """Apply a saved result to new rows, or ask it questions.

    It prints the rows as CSV with more columns: from a regression, curve or kriging, the prediction and its interval;
    from a classifier, each class's probability; from a distribution, each value's density and tail probabilities.
    A question about a regression adds its answer for each row. Without a file, it shows the saved result.

    Examples:
      estimand predict waiting.json examples/faithful.csv
      estimand predict geyser.json examples/faithful.csv eruptions
      estimand predict geyser.json --quantile 0.99
      estimand predict waiting.json --at eruptions=4 --quantile 0.9 --side upper
      estimand predict 'Compound(Poisson(40), LogNormal(7.5, 1.4))' --quantile 0.995
    """
    reading.check(file)
    output.check(model)
    if file and (questions.spec or questions.at or questions.export or output != Output(output.as_json)):
        raise ValueError("--spec, --at, --export and the outputs are for the saved result, so name no file")
    found = (_found if "(" in model else _loaded)(model, group, whole=file is None)
    if file and questions and not applied.has_covariates(found):
        raise ValueError("this result gives the same answers for every row, so name no file")
    if (mean or (file and (questions.level or questions.side))) and not (file and applied.has_covariates(found)):
        raise ValueError(
            "--mean, and with a file --level and --side, are for the predictions of a regression or kriging"
        )
    if file and (questions.intervals or questions.per_year) and not questions:
        raise ValueError("--intervals and --per-year are for a question, such as --quantile or --return-period")
    if (scale or above is not None) and not (file and applied.is_kriging(found)):
        raise ValueError("--scale and --above are for the predictions of kriging")
    if file is None:
        return output.show(found, questions)
    names = columns or list(map(str, applied.own_columns(found) or ()))

    def added(rows: TableBlock) -> dict[str, Any]:
        if applied.is_kriging(found):
            return applied.kriged(found, applied.new_rows(found, rows, columns or ()), questions, mean, scale, above)
        if applied.has_covariates(found):
            predicted = applied.predictions(found, new := applied.new_rows(found, rows, columns or ()), questions, mean)
            is_complete = ~np.isnan(next(iter(predicted.values())))
            return predicted | (applied.answers_by_row(found, new, is_complete, questions) if questions else {})
        if hasattr(found, "predict_proba"):
            return applied.classes(found, rows, names)
        return applied.likelihoods(_distribution(found), rows, names)

    with reading.table(file, names) as table:
        size = _ASKED_AT_ONCE if questions and is_posterior(found) else BLOCK_ROWS
        return print_with(table, added, len(table) if applied.mixes_rows(found) else size, output.as_json)


def _columns(draws: Any, names: Any) -> dict[str, Any]:
    """Draws of a number, a vector, a frame's row, or parameters by name."""
    if hasattr(draws, "columns"):
        return {str(name): draws[name].to_numpy() for name in draws.columns}
    if not isinstance(draws, Mapping):
        if draws.ndim == 2 and names:
            return dict(zip(map(str, names), draws.T, strict=True))
        draws = {"x": draws}
    return {
        name + "".join(f"[{i}]" for i in index): values[:, *index]
        for name, values in draws.items()
        for index in np.ndindex(values.shape[1:])
    }


def _draws(source: Any, size: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    with progress(size, "sampling") as advance:
        for start in range(0, size, _DRAWN_AT_ONCE):
            yield _columns(source.sample(min(_DRAWN_AT_ONCE, size - start), rng), getattr(source, "names", None))
            advance(_DRAWN_AT_ONCE)


def sample(
    model: Annotated[str, argument("MODEL", "A saved result, or a distribution such as 'Gamma(2, 1)'.")],
    file: Annotated[str | None, argument("[FILE]", "For a regression, curve or kriging, the rows.")] = None,
    columns: Columns = None,
    size: Annotated[int | None, option("N", "How many: by default 10, or 1 for each row.", "--n", "-n")] = None,
    seed: Annotated[int | None, option("N", "Makes the draws repeat.")] = None,
    parameters: Annotated[bool, option(None, "From a posterior, draw the parameters.")] = False,
    group: Group = None,
    as_json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Draw random values, as CSV.

    Examples:
      estimand sample 'Gamma(shape=2, rate=0.5)' --n 5 --seed 1
      estimand sample geyser.json --n 1000
      estimand sample waiting.json examples/faithful.csv
    """
    if size is not None and size < 1:
        raise ValueError(f"--n must be at least 1, not {size}")
    reading.check(file)
    found, rng = _found(model, group), np.random.default_rng(seed)
    if bool(file) != (applied.has_covariates(found) and not parameters):
        raise ValueError("name a file of rows for a regression, curve or kriging, and for nothing else")
    if parameters and not is_posterior(found):
        raise ValueError("--parameters is for a saved posterior")
    if file:
        if not hasattr(found, "predictive"):
            raise ValueError("a streamed regression estimates only the mean, so it has no distribution to sample")

        def drawn(rows: TableBlock) -> dict[str, Any]:
            frame, is_joint = applied.new_rows(found, rows, columns or ()), applied.is_kriging(found)
            each = size or 1
            draws = found.sample(frame, each, seed=rng) if is_joint else found.predictive(frame).sample(each, rng)
            return {f"sample {i}": values for i, values in enumerate(draws, 1)}

        with reading.table(file, columns or map(str, applied.own_columns(found) or ())) as table:
            # In one block, since draws at different rows may be correlated.
            return print_with(table, drawn, len(table), as_json)
    blocks = _draws(found if parameters else _distribution(found), size or 10, rng)
    first = next(blocks)
    if as_json:
        every = [first, *blocks]
        return print_json({name: np.concatenate([block[name] for block in every]) for name in first}, indent=None)
    return write_csv(sys.stdout.buffer, list(first), (block.values() for block in itertools.chain([first], blocks)))

"""The commands that use a saved result: predict and sample."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

import estimand as es
from estimand.cli import models, records
from estimand.cli.command import tell
from estimand.cli.inputs import Columns, Reading, observations, option
from estimand.cli.outputs import Json, Output, print_json
from estimand.cli.regression import frame_for
from estimand.cli.shown import Questions, shown_fit, shown_posterior
from estimand.cli.update import result_so_far
from estimand.data.files.table import FileTable
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.inference.result import check_level
from estimand.progress import progress

Group = Annotated[str | None, option("KEY", "Which group of a result that was fitted --by; for several keys, a,b.")]
_DRAWN_AT_ONCE = 100_000


def _loaded(path: str, group: str | None) -> Any:
    """One fit, posterior, regression or distribution."""
    found = es.load(path)
    if hasattr(found, "sources"):
        found = result_so_far(found)
    if isinstance(found, Mapping):
        keys = {",".join(map(str, key)) if isinstance(key, tuple) else str(key): key for key in found}
        if group not in keys:
            raise ValueError(f"{path} has groups; give --group one of {', '.join(list(keys)[:12])}")
        found = found[keys[group]]
    elif group is not None:
        raise ValueError(f"{path} has no groups, so --group does not apply")
    return getattr(found, "best", found)


def _has_covariates(found: Any) -> bool:
    return hasattr(found, "coef")


def _distribution(found: Any) -> Any:
    dist = (
        found if isinstance(found, Distribution) else getattr(found, "dist", None) or getattr(found, "predictive", None)
    )
    if not hasattr(dist, "sample"):
        raise ValueError(f"a saved {type(found).__name__} has no distribution to use")
    return dist


def _new_rows(found: Any, table: FileTable) -> dict[str, Any]:
    """The columns that a regression or kriging reads, with labels where it learnt labels."""
    from estimand.regression.safe_formula import check_formula

    inputs = found._inputs
    is_kriging = hasattr(inputs, "noise_column")
    named = inputs.columns if is_kriging else inputs.x_columns if inputs.formula is None else ()
    if named is None:
        raise ValueError("the model was fitted to arrays without column names, so it cannot read a file")
    options = [inputs.noise_column] if is_kriging else [inputs.options.get(name) for name in ("offset", "trials")]
    frame = frame_for(table, [], [*named, *(name for name in options if isinstance(name, str))])
    for formula in filter(None, [inputs.formula, *getattr(inputs, "second_formulas", ())]):
        uses = check_formula(formula.text, formula.columns or ())
        explicit = check_formula("~" + formula.text.partition("~")[2]).columns if "~" in formula.text else uses.columns
        response = set(check_formula(formula.text).columns) - set(explicit)
        for name in (name for name in uses.columns if name not in response and (name != "pi" or table.matches(name))):
            codings = [coding for factor, coding in formula.codings.items() if _reads(factor, name)]
            is_text = any(isinstance(level, str) for coding in codings for level in coding.levels)
            frame[name] = table.labels(name).values if is_text else table.column(name).values
    return frame or {"": np.zeros(len(table))}


def _reads(factor: str, name: str) -> bool:
    from estimand.regression.safe_formula import check_formula

    return factor == name or (factor.startswith("C(") and name in check_formula(f"~ {factor}").categories)


def _predictions(found: Any, frame: dict[str, Any], level: float, of_mean: bool) -> dict[str, Any]:
    if hasattr(found, "kernel"):
        dist = found.predictive(frame, latent=of_mean)
        low, high = (dist.quantile(0.5 + side * level / 2) for side in (-1, 1))
        return {"predicted": dist.mean, "sd": dist.sd, "low": low, "high": high}
    if found.link == "softmax":
        return {
            f"probability {name}": shares for name, shares in zip(found.levels, found.predict(frame).T, strict=True)
        }
    estimate = found.predict(frame, interval="confidence" if of_mean else "prediction", level=level)
    return {"predicted": estimate.value, "low": estimate.low, "high": estimate.high}


def _likelihoods(dist: Any, table: FileTable, columns: list[str] | None) -> dict[str, Any]:
    names = columns or [str(name) for name in getattr(dist, "names", None) or ()]
    period = getattr(dist, "period", None) if getattr(dist, "circular", False) else None
    is_text = any(isinstance(level, str) for level in getattr(dist, "levels", None) or ())
    if is_text:
        return {"probability": dist.pdf(table.labels(names[0] if names else None).values)}
    if isinstance(dist, Family) and len(names) > 1:
        raise ValueError("the model is for one column")
    x = observations(table, names, 24 if period == 24 else 0).data
    x = np.column_stack(list(x.values())) if isinstance(x, dict) else x
    if x.dtype.kind == "O":
        x = table.numbers(names[0] if names else None)
    is_discrete = hasattr(dist, "levels") or (isinstance(dist, Family) and dist.support.whole)
    found = {"probability" if is_discrete else "density": dist.pdf(x)}
    if isinstance(dist, Family):
        found |= {"cdf": dist.cdf(x), "sf": dist.sf(x)}
    if hasattr(dist, "responsibilities"):
        found |= {f"component {index}": shares for index, shares in enumerate(dist.responsibilities(x).T)}
    return found


def _print_rows(table: FileTable, added: dict[str, Any], as_json: bool) -> None:
    for note in table.notes:
        tell(note)
    if as_json:
        return print_json(added)
    names = [f"{name} (model)" if table.matches(name) else name for name in added]
    own = map(table.texts, range(len(table.names)))
    return records.write_csv(sys.stdout, [*table.names, *names], [*own, *added.values()])


def predict(
    model: Annotated[str, Argument(metavar="MODEL.json", help="What --save or update wrote.")],
    file: Annotated[str | None, Argument(metavar="[FILE]", help="New rows; - is standard input.")] = None,
    columns: Columns = None,
    level: Annotated[float | None, option("P", "Of a regression's intervals. By default, 0.95.")] = None,
    mean: Annotated[bool, option(None, "Intervals for the mean, and not for a new observation.", "--mean")] = False,
    group: Group = None,
    as_json: Json = False,
    *,
    questions: Questions,
    reading: Reading,
) -> None:
    """Apply a saved result to new rows, or ask it questions.

    It prints the rows as CSV with more columns: from a regression or kriging, the prediction and its interval;
    from a distribution, each value's density and tail probabilities. Without a file, it shows the saved result.

    Examples:
      estimand predict waiting.json examples/faithful.csv
      estimand predict geyser.json examples/faithful.csv eruptions
      estimand predict geyser.json --quantile 0.99
    """
    reading.check(file)
    found = _loaded(model, group)
    if (level is not None or mean) and not (file and _has_covariates(found)):
        raise ValueError("--level and --mean are for the predictions of a regression or kriging")
    if questions != Questions() and (file or _has_covariates(found)):
        raise ValueError("--quantile and --between are for a distribution, and go without a file")
    if file is None:
        if _has_covariates(found) or isinstance(found, Distribution):
            raise ValueError("name the file of new rows")
        _distribution(found)
        shown = shown_fit(found, None, questions) if isinstance(found, es.Fit) else shown_posterior(found, questions)
        return Output(as_json).show(shown)
    check_level(level := 0.95 if level is None else level)
    with reading.table(file, columns or ()) as table:
        if not _has_covariates(found):
            return _print_rows(table, _likelihoods(_distribution(found), table, columns), as_json)
        if columns:
            raise ValueError("the model finds its own columns, so name none")
        return _print_rows(table, _predictions(found, _new_rows(found, table), level, mean), as_json)


def _columns(draws: Any, names: Any) -> dict[str, Any]:
    """Draws of a number, a vector, or parameters by name."""
    if not isinstance(draws, Mapping):
        if draws.ndim == 2 and names:
            return dict(zip(map(str, names), draws.T, strict=True))
        draws = {"x": draws}
    return {
        name + "".join(f"[{i}]" for i in index): values[:, *index]
        for name, values in draws.items()
        for index in np.ndindex(values.shape[1:])
    }


def sample(
    model: Annotated[str, Argument(metavar="MODEL", help="A saved result, or a distribution such as 'Gamma(2, 1)'.")],
    file: Annotated[str | None, Argument(metavar="[FILE]", help="For a regression or kriging, the rows.")] = None,
    size: Annotated[int | None, option("N", "How many: by default 10, or 1 for each row.", "--n", "-n")] = None,
    seed: Annotated[int | None, option("N", "Makes the draws repeat.")] = None,
    parameters: Annotated[bool, option(None, "From a posterior, draw the parameters.", "--parameters")] = False,
    group: Group = None,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Draw random values, as CSV.

    Examples:
      estimand sample 'Gamma(shape=2, rate=0.5)' --n 5 --seed 1
      estimand sample geyser.json --n 1000
      estimand sample waiting.json examples/faithful.csv
    """
    if size is not None and size < 1:
        raise ValueError(f"--n must be at least 1, not {size}")
    is_saved = Path(model).is_file() or model.lower().endswith(".json")
    reading.check(file)
    if group is not None and not is_saved:
        raise ValueError("--group is for a saved result")
    found, rng = _loaded(model, group) if is_saved else models.model(model), np.random.default_rng(seed)
    if bool(file) != _has_covariates(found):
        raise ValueError("name a file of rows for a regression or kriging, and for nothing else")
    if parameters and not hasattr(found, "predictive_at"):
        raise ValueError("--parameters is for a saved posterior")
    if file:
        with reading.table(file) as table:
            frame, size = _new_rows(found, table), size or 1
            is_joint = hasattr(found, "kernel")
            draws = found.sample(frame, size, seed=rng) if is_joint else found.predictive(frame).sample(size, rng)
            return _print_rows(table, {f"sample {i}": values for i, values in enumerate(draws, 1)}, as_json)
    source, size = found if parameters else _distribution(found), size or 10
    names = getattr(source, "names", None)
    if as_json:
        return print_json(_columns(source.sample(size, rng), names))
    with progress(size, "sampling") as advance:
        for start in range(0, size, _DRAWN_AT_ONCE):
            drawn = _columns(source.sample(min(_DRAWN_AT_ONCE, size - start), rng), names)
            records.write_csv(sys.stdout, None if start else list(drawn), drawn.values())
            advance(_DRAWN_AT_ONCE)
    return None

"""The commands that estimate one distribution: fit, posterior and density."""

from pathlib import Path
from typing import Annotated, Any

import estimand as es
from estimand.cli import models, records
from estimand.cli.inputs import (
    By,
    Columns,
    File,
    Hold,
    Observations,
    Period,
    Reading,
    Recording,
    Weights,
    observations,
    option,
)
from estimand.cli.outputs import Output, check_target
from estimand.cli.shown import Questions, shown_fit, shown_groups, shown_posterior
from estimand.data.files.table import FileTable
from estimand.families.family import Family
from estimand.inference.ranking import Entry, Ranking

Trials = Annotated[str | None, option("N|COLUMN", "The total for each Binomial count.")]
GroupTable = Annotated[Path | None, option("FILE.csv", "With --by, write a row for each group.", "--table")]


def _check_table(table: Path | None, by: list[str] | None, file: str) -> None:
    if table and not by:
        raise ValueError("--table needs --by")
    check_target(table, "--table", file)


def wants_labels(family: list[str]) -> bool:
    return any(isinstance(models.parse(text), es.Categorical) for text in family if "categorical" in text.lower())


def _candidates(family: list[str], hold: list[str], prior: list[str], mixture: str | None, seen: Observations) -> Any:
    several = isinstance(seen.data, dict)
    if not family and (mixture or several):
        family = ["MultivariateNormal" if several else "VonMises" if seen.period else "Normal"]
    if not family and (hold or prior):
        raise ValueError("--hold and --prior need --family")
    found = [models.model(text, hold, prior, seen.period) for text in family]
    if mixture:
        sizes = [k for span in models.whole_numbers(mixture, "--mixture") for k in span[:1000]]
        return [part if k == 1 else es.Mixture(part, k=k) for part in found for k in sizes]
    return found


def _with_trials(model: Any, table: FileTable, trials: str | None) -> Any:
    if trials is None:
        return model
    return models.with_values(model, {"n": int(trials) if trials.isdecimal() else table.numbers(trials)})


def _ranked_alone(found: Any, seed: int) -> Any:
    """One fit as a ranking, for its verdict."""
    if not isinstance(found.dist, Family):
        return found
    name = type(found.model).__name__ if found.dist._batch_shape else format(found.model, ".6g").removesuffix("()")
    return Ranking([Entry(name, found, found.bic)], {}, "bic", None, seed)


def fit(
    file: File,
    columns: Columns = None,
    family: Annotated[
        list[str] | None, option("MODEL", "A family, such as weibull or 'Gamma(shape=2)'. Repeat it to compare.")
    ] = None,
    hold: Hold = None,
    prior: Annotated[list[str] | None, option("NAME=MODEL", "A prior, as in 'rate=Gamma(2, 1)'. Repeatable.")] = None,
    mixture: Annotated[str | None, option("K", "A mixture of K components of the family; 1-4 compares.")] = None,
    trials: Trials = None,
    by: By = None,
    table: GroupTable = None,
    criterion: Annotated[str, option("bic|aic|aicc|cv", "How to rank. By default, BIC.")] = "bic",
    seed: Annotated[int, option("N", "For the verdict and cross-validation.")] = 0,
    *,
    questions: Questions,
    recording: Recording,
    output: Output,
    reading: Reading,
) -> None:
    """Rank the families that suit a column, and test the best.

    Examples:
      estimand fit examples/faithful.csv waiting
      estimand fit examples/portpirie.csv --family gev --quantile 0.99
      estimand fit examples/genfan.csv lower --upper upper --family weibull --quantile 0.1
      estimand fit examples/faithful.csv eruptions --mixture 1-3 --save geyser.json
      estimand fit examples/shop.csv arrived --between 22:00 2:00
      estimand fit examples/shop.csv spent --family lognormal --by till
    """
    output.check(file)
    _check_table(table, by, file)
    if criterion.lower() not in ("bic", "aic", "aicc", "cv"):
        raise ValueError(f"--criterion takes bic, aic, aicc or cv, not {criterion!r}")
    criterion = criterion.lower()
    with reading.table(file, columns or ()) as source:
        seen = recording.read(source, columns, wants_labels(family or []), by=by)
        candidates = _candidates(family or [], hold or [], prior or [], mixture, seen)
        candidates = [_with_trials(model, source, trials) for model in candidates] if trials else candidates
        if (criterion != "bic" and len(candidates) == 1) or (trials and not candidates):
            raise ValueError("--trials needs --family" if not candidates else "--criterion needs several candidates")
        if len(candidates) == 1:
            result = es.fit(candidates[0], seen.data, **seen.options)
            result = result if by else _ranked_alone(result, seed)
        elif isinstance(seen.data, dict) and not by:
            if criterion == "cv":
                raise ValueError("several columns are ranked by bic, aic or aicc")
            fits = {format(model).removesuffix("()"): es.fit(model, seen.data, **seen.options) for model in candidates}
            ranking = Ranking([Entry(name, own, getattr(own, criterion)) for name, own in fits.items()], {}, criterion)
            result = ranking.best
            result.ranking = ranking
        else:
            period = None if candidates else seen.period
            result = es.select(seen.data, candidates or None, criterion, period=period, seed=seed, **seen.options)
        if by:
            shown = shown_groups(result, questions, table, records.best_record)
        else:
            shown = shown_fit(result, seen, questions)
        output.show(shown, source, seen.name)


def split_priors(texts: list[str]) -> tuple[list[str], Any]:
    """Those of the form NAME=MODEL, and the one for all other parameters."""
    named = [text for text in texts if "=" in text.partition("(")[0]]
    others = [text for text in texts if text not in named]
    if len(others) > 1:
        raise ValueError("only one --prior can go without a NAME=")
    if not others:
        return named, None
    return named, others[0].lower() if others[0].lower() in ("flat", "jeffreys") else models.parse(others[0])


def posterior(
    file: File,
    columns: Columns = None,
    *,
    family: Annotated[str, option("MODEL", "The family, such as poisson or 'Normal(sd=2)'.")],
    prior: Annotated[
        list[str] | None, option("PRIOR", "As in 'rate=Gamma(2, 1)', or jeffreys or flat for the rest. Repeatable.")
    ] = None,
    hold: Hold = None,
    exposure: Annotated[str | None, option("COLUMN", "The time or size behind each Poisson count.")] = None,
    trials: Trials = None,
    by: By = None,
    table: GroupTable = None,
    questions: Questions,
    recording: Recording,
    output: Output,
    reading: Reading,
) -> None:
    """Find the posterior of a family's parameters.

    Examples:
      estimand posterior examples/shop.csv items --family poisson --prior 'rate=Gamma(2, 1)'
      estimand posterior examples/portpirie.csv --family normal --prior jeffreys --between 4.5 inf
    """
    output.check(file)
    _check_table(table, by, file)
    named, joint = split_priors(prior or [])
    with reading.table(file, columns or ()) as source:
        exposures = source.numbers(exposure) if exposure else None
        seen = recording.read(source, columns, wants_labels([family]), by=by, exposure=exposures)
        found = es.posterior(
            _with_trials(models.model(family, hold or [], named, seen.period), source, trials),
            seen.data,
            prior=joint,
            **seen.options,
        )
        if by:
            shown = shown_groups(found, questions, table, records.posterior_record)
        else:
            shown = shown_posterior(found, questions, seen)
        output.show(shown, source, seen.name)


def density(
    file: File,
    columns: Columns = None,
    method: Annotated[str, option("kde|histogram|knn", "By default, a kernel density.")] = "kde",
    bandwidth: Annotated[str | None, option("RULE|X", "sj, silverman, scott, cv, or the kernel's sd.")] = None,
    kernel: Annotated[str | None, option("NAME", "gaussian, epanechnikov, box, and others.")] = None,
    bins: Annotated[str | None, option("RULE|N", "For a histogram.")] = None,
    neighbours: Annotated[int | None, option("K", "For knn.")] = None,
    bounds: Annotated[tuple[float, float] | None, option("LOW HIGH", "Limits on the values, as in 0 inf.")] = None,
    weights: Weights = None,
    period: Period = None,
    *,
    questions: Questions,
    output: Output,
    reading: Reading,
) -> None:
    """Describe columns without assuming a family.

    Examples:
      estimand density examples/faithful.csv waiting --quantile 0.9
      estimand density examples/shop.csv spent --bounds 0 inf
      estimand density examples/faithful.csv eruptions waiting --plot geyser.png
    """
    output.check(file)
    kind = {"kde": "KDE", "histogram": "Histogram", "knn": "KNN"}.get(method.lower())
    if kind is None:
        raise ValueError(f"--method takes kde, histogram or knn, not {method!r}")
    with reading.table(file, columns or ()) as source:
        seen = observations(source, columns, period, weights=weights)
        texts = {"bandwidth": bandwidth, "kernel": kernel, "bins": bins}
        settings = {
            name: text.lower() if text[:1].isalpha() else models.parse(text) for name, text in texts.items() if text
        }
        settings |= {"k": neighbours, "bounds": bounds, "period": seen.period}
        settings = {name: value for name, value in settings.items() if value is not None}
        for name in settings.keys() - getattr(es, kind)._setting_names:
            raise ValueError(f"--{'neighbours' if name == 'k' else name} does not apply to --method {method}")
        found = es.fit(getattr(es, kind)(**settings), seen.data, **seen.options)
        output.show(shown_fit(found, seen, questions), source, seen.name)

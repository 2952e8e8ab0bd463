"""The commands that estimate one distribution: fit and density."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import estimand as es
from estimand.cli import models
from estimand.cli.command import option
from estimand.cli.inputs import (
    By,
    Columns,
    File,
    Hold,
    Observations,
    Period,
    ReadOptions,
    Recording,
    Trials,
    WeightKind,
    Weights,
    observations,
)
from estimand.cli.nested import column_test
from estimand.cli.outputs import GroupedOutput
from estimand.cli.questions import Questions
from estimand.cli.shown_groups import digest
from estimand.families.family import Family
from estimand.report.expectations import ranked_alone
from estimand.results.result import CRITERION_NAMES

_MOST_SIZES = 1000


def _columns_for(family: list[str], table: Any, others: list[str | None]) -> list[str] | None:
    """Where the command names none: those of the model, or all but the `others`, as in the library."""
    for model in models.column_models(family):
        if isinstance(model, es.Independent) and model.margins:
            return list(map(str, model.margins))
        taken = {table.name(name) for name in others if name}
        return [name for name in table.names if name not in taken]
    return None


def _with_mixtures(parts: list[Any], mixture: str, as_one: bool) -> list[Any]:
    sizes = [k for span in models.whole_numbers(mixture, "--mixture") for k in span[:_MOST_SIZES]]
    if as_one:
        return [es.Mixture(part, k=sizes) for part in parts]
    return [part if k == 1 else es.Mixture(part, k=k) for part in parts for k in sizes]


def _fitted(model: Any, seen: Any, criterion: str | None, seed: int | None, **options: Any) -> Any:
    """One model, which has a choice to make only if it is a mixture with several sizes."""
    if criterion and not isinstance(getattr(model, "k", None), tuple):
        raise ValueError("--criterion needs several candidates")
    is_tested = (isinstance(model, Family) or isinstance(seen.data, dict)) and "by" not in seen.options
    own_seed = None if is_tested and not hasattr(model, "components") else seed
    found = es.fit(model, seen.data, criterion=criterion, seed=own_seed, **seen.options, **options)
    return ranked_alone(found, seed or 0) if is_tested and found.can_be_judged else found


def _ranked(candidates: list[Any], seen: Observations, criterion: str | None, seed: int | None) -> Any:
    options: dict[str, Any] = seen.options | {"period": None if candidates else seen.period, "seed": seed or 0}
    return es.select(seen.data, candidates or None, criterion or "bic", **options)


def _compared(task: Callable[[], Any], seen: Observations, *asked: Any) -> Any:
    if "by" not in seen.options:
        return task()
    from estimand.cli.compared import with_comparison

    return with_comparison(task(), seen, *asked)


def _pooled(pool: str | None) -> dict[str, Any]:
    names = [name.strip() for name in (pool or "").lower().split(",")]
    return {"pool": names == ["all"] or names} if pool else {}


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
    method: Annotated[
        str | None, option("NAME", "Estimate by mle, lmoments, moments or unbiased; a mixture by em.")
    ] = None,
    each: Annotated[bool, option(None, "Fit each column by itself: those named, or all that are samples.")] = False,
    by: By = None,
    versus: Annotated[str | None, option("KEY", "With --by, compare each group with this one.")] = None,
    pool: Annotated[
        str | None, option("all|NAMES", "With --by and --family, draw these parameters towards the other groups'.")
    ] = None,
    criterion: Annotated[str | None, option("|".join(CRITERION_NAMES), "How to rank. By default, BIC.")] = None,
    seed: Annotated[int | None, option("N", "For the verdict, a mixture's starts and cross-validation.")] = None,
    *,
    questions: Questions,
    recording: Recording,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Rank the families that suit a column, and test the best.

    Examples:
      estimand fit examples/faithful.csv waiting
      estimand fit examples/portpirie.csv --family gev --quantile 0.99
      estimand fit examples/portpirie.csv --family gev --method lmoments --quantile 0.99
      estimand fit examples/genfan.csv lower --upper upper --family weibull --quantile 0.1
      estimand fit examples/faithful.csv eruptions --mixture 1-3 --save geyser.json
      estimand fit examples/faithful.csv --family 'Copula({waiting: Gamma})'
      estimand fit examples/shop.csv arrived --between 22:00 2:00
      estimand fit examples/shop.csv spent --family lognormal --by till --versus front
      estimand fit examples/shop.csv --each --quantile 0.9 --table shop.xlsx
    """
    output.check(file, has_groups=by or each)
    if (criterion := criterion and criterion.lower()) not in (None, *CRITERION_NAMES):
        raise ValueError(f"--criterion takes {', '.join(CRITERION_NAMES)}, not {criterion!r}")
    if (versus is not None or pool) and not by:
        raise ValueError("--versus and --pool need --by")
    if each and questions.against:
        raise ValueError("--against tests one column, so it does not apply to --each")
    if each and models.column_models(family or []):
        raise ValueError("--each fits one column at a time, so it takes a model of one column")

    def task_of(seen: Observations) -> Callable[[], Any]:
        texts = family or [seen.usual_family] * bool(mixture)
        if (hold or prior or trials) and not texts:
            raise ValueError("--hold, --prior and --trials need --family")
        priors = models.assignments(prior or (), "--prior")
        named = (seen.suited(models.model(text, hold, priors, source)) for text in texts)
        candidates = [models.with_trials(model, source, trials) for model in named]
        if mixture:
            candidates = _with_mixtures(candidates, mixture, criterion == "icl" or bool(models.column_models(texts)))
        if (model := candidates[0] if len(candidates) == 1 else None) is not None:
            task = partial(_fitted, model, seen, criterion, seed, method=method and method.lower(), **_pooled(pool))
        elif method:
            raise ValueError("--method needs one --family, since families are ranked by their maximum likelihood")
        elif pool:
            raise ValueError("--pool needs one --family, whose parameters the groups then have in common")
        elif criterion == "icl":
            raise ValueError("--criterion icl chooses the size of one family's mixture, as in --mixture 1-4")
        else:
            task = partial(_ranked, candidates, seen, criterion, seed)
        if trials and not trials.isdecimal():
            # Only a model can allow for each row's trials, and the widest assumes least.
            model = max(candidates, key=lambda own: len(own.holes))
        return partial(_compared, task, seen, model, versus, questions)

    with reading.table(file, columns or ()) as source:
        labels = models.wants_labels(family or [])
        if each:
            from estimand.cli.each import column_tasks
            from estimand.tasks.groups.each import each_column

            others = {"by": by, "trials": trials, "detection_limit": reading.detection_limit}
            tasks, left_out = column_tasks(source, columns, recording, task_of, labels, **others)
            keeps_results = bool(output.save or output.plot or output.report or questions.export)
            found, seen = each_column(tasks, left_out, partial(digest, questions, output.as_json), keeps_results), None
        else:
            columns = columns or _columns_for(family or [], source, [recording.weights, *(by or ())])
            seen = recording.read(source, columns, labels, by=by)
            found = task_of(seen)()
        complete = partial(models.with_trials, table=source, trials=trials)
        tests = column_test(found, seen, questions.against, complete) if questions.against else None
        output.show(found, questions, source, seen, tests)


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
    weight_kind: WeightKind = None,
    period: Period = None,
    by: By = None,
    *,
    questions: Questions,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Describe columns without assuming a family.

    Examples:
      estimand density examples/faithful.csv waiting --quantile 0.9
      estimand density examples/shop.csv spent --bounds 0 inf
      estimand density examples/faithful.csv eruptions waiting --plot geyser.png
    """
    output.check(file, has_groups=by)
    kind = {"kde": "KDE", "histogram": "Histogram", "knn": "KNN"}.get(method.lower())
    if kind is None:
        raise ValueError(f"--method takes kde, histogram or knn, not {method!r}")
    with reading.table(file, columns or ()) as source:
        seen = observations(source, columns, period, weights=weights, weight_kind=weight_kind, by=by)
        texts = {"bandwidth": bandwidth, "kernel": kernel, "bins": bins}
        settings = {
            name: text.lower() if text[:1].isalpha() else models.parse(text) for name, text in texts.items() if text
        }
        settings |= {"k": neighbours, "bounds": bounds, "period": seen.period}
        settings = {name: value for name, value in settings.items() if value is not None}
        for name in settings.keys() - getattr(es, kind).setting_names:
            raise ValueError(f"--{'neighbours' if name == 'k' else name} does not apply to --method {method}")
        found = _compared(partial(es.fit, getattr(es, kind)(**settings), seen.data, **seen.options), seen)
        output.show(found, questions, source, seen)

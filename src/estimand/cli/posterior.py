"""The command that finds a posterior: of a family, a mixture or a regression."""

from typing import Annotated, Any

import estimand as es
from estimand.cli import models
from estimand.cli.applied import formula_uses
from estimand.cli.command import argument, option
from estimand.cli.inputs import By, File, Hold, ReadOptions, Recording, Trials, keys, weights_of_kind
from estimand.cli.outputs import GroupedOutput
from estimand.cli.questions import UntestedQuestions
from estimand.cli.regression import Precision, formula_frame, links
from estimand.data.files.table import FileTable
from estimand.model.stated import OTHERS


def _of_formula(table: FileTable, formula: str, model: Any, recording: Recording, **options: Any) -> Any:
    if unsuited := [name for name in ("upper", "observed", "censored", "period") if getattr(recording, name, None)]:
        raise ValueError(
            f"--{unsuited[0]} is for a column; a formula can say it itself, as in 'Censored(low, high) ~ x'"
        )
    by_row = [recording.weights, *(options[name] for name in ("precision_weights", "offset", "trials"))]
    frame = formula_frame(table, [formula, *model.formulas.values()], by_row)
    weights = weights_of_kind(recording.weights, recording.weight_kind)
    return es.posterior(formula, frame, model, weights=weights, **recording.options(table), **options)


def posterior(
    file: File,
    columns: Annotated[
        list[str] | None, argument("[COLUMN...|FORMULA]", "Columns, or a formula such as 'y ~ x'.")
    ] = None,
    *,
    family: Annotated[
        str | None, option("MODEL", "Such as poisson or 'Normal(sd=2)'. For a formula or a mixture, by default normal.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        option("PRIOR", "As in 'rate=Gamma(2, 1)', or weak, jeffreys or flat for the rest. Repeatable."),
    ] = None,
    hold: Hold = None,
    mixture: Annotated[int | None, option("K", "A mixture of K components of the family.")] = None,
    exposure: Annotated[str | None, option("COLUMN", "The time or size behind each Poisson count.")] = None,
    trials: Trials = None,
    link: Annotated[list[str] | None, option("NAME", "With a formula, as for regress.")] = None,
    offset: Annotated[str | None, option("COLUMN", "With a formula, a known part of the predictor.")] = None,
    precision_weights: Precision = None,
    by: By = None,
    draws: Annotated[int | None, option("N", "The least effective number of draws, where it is sampled.")] = None,
    seed: Annotated[int | None, option("N", "For other draws. Without one they repeat.")] = None,
    questions: UntestedQuestions,
    recording: Recording,
    output: GroupedOutput,
    reading: ReadOptions,
) -> None:
    """Find the posterior of a family, a mixture or a regression.

    Examples:
      estimand posterior examples/shop.csv items --family poisson --prior 'rate=Gamma(2, 1)'
      estimand posterior examples/portpirie.csv --family normal --prior jeffreys --between 4.5 inf
      estimand posterior examples/faithful.csv eruptions --mixture 2 --prior weak
      estimand posterior examples/shop.csv 'spent ~ log(items) + till' --family gamma --prior weak
    """
    output.check(file, has_groups=by)
    named, rest = models.split_priors(prior)
    effort: dict[str, Any] = {"draws": draws, "seed": seed}
    if columns and len(columns) == 1 and "~" in (formula := columns[0]):
        if exposure:
            raise ValueError("with a formula, leave out --exposure, and give its logarithm as --offset")
        model = models.model(family or "Normal", hold)
        model = model if mixture is None else es.Mixture(model, k=mixture)
        model = models.with_trials(model, None, trials) if (is_number := (trials or "").isdecimal()) else model
        options = {"link": links(link), "offset": offset, "precision_weights": precision_weights}
        options["trials"] = None if is_number else trials
        with reading.table(file, formula_uses(formula).columns[:1]) as table:
            options["by"] = keys(table, by)
            priors = named if rest is None else named | {OTHERS: rest}
            found = _of_formula(table, formula, model, recording, prior=priors, **options, **effort)
            return output.show(found, questions, table, formula=formula)
    if link or offset or precision_weights:
        raise ValueError("--link, --offset and --precision-weights need a formula")
    if not (family or mixture):
        raise ValueError("give --family, --mixture or a formula")
    with reading.table(file, columns or ()) as source:
        exposures = source.numbers(exposure) if exposure else None
        seen = recording.read(source, columns, models.wants_labels([family or ""]), by=by, exposure=exposures)
        of_weights = {"weights": named.pop("weights")} if mixture and "weights" in named else {}
        model = seen.suited(models.model(family or seen.usual_family, hold, named))
        model = models.with_trials(model, source, trials)
        if mixture is not None:
            model = es.Mixture(model, k=mixture, **of_weights)
        return output.show(
            es.posterior(model, seen.data, prior=rest, **seen.options, **effort), questions, source, seen
        )

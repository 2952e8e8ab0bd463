"""The one list of how each class is drawn, put into words and saved.

Classes and functions go by their paths, which spares importing those that are not in use. A class has what its
nearest listed base has, unless it says otherwise.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Listing(NamedTuple):
    # Its kind in a saved file, whose fields are in `saved.kinds`.
    saved: str | None = None
    # In `plots`, the function that lists its pictures by kind, with the default first.
    pictures: str | None = None
    # In `findings` unless it names another module, the function that writes what its page says first.
    findings: str | None = None


REGISTRY = {
    "results.result:Result": Listing(findings="of_result"),
    "results.result:Estimate": Listing("estimate", "figures:of_estimate", "of_estimate"),
    "results.result:Test": Listing("test", "figures:of_test", "of_test"),
    "results.simulated_tests:GoodnessOfFit": Listing("goodness of fit"),
    "results.fit:Fit": Listing("fit", "fits:of_fit", "of_fit"),
    "results.unfailed:UnfailedFit": Listing(pictures="figures:of_parameters", findings="of_unfailed"),
    "results.iterates:Iterates": Listing("iterates", "iterates:of_iterates"),
    "results.ranking:Ranking": Listing("ranking", "rankings:of_ranking", "of_ranking"),
    "results.verdict:Verdict": Listing("verdict", "figures:of_verdict", "of_verdict"),
    "methods.categorical:CategoricalFit": Listing("categorical fit", findings="of_categorical"),
    "methods.density.result:DensityFit": Listing("density fit", "density:of_density", "of_density"),
    "families.empirical:Empirical": Listing(pictures="empirical:of_dist"),
    "methods.empirical.result:EmpiricalFit": Listing("empirical fit", "empirical:of_empirical", "of_empirical"),
    "methods.regression.result:Regression": Listing(
        "regression", "regression:of_regression", "regression_findings:of_regression"
    ),
    "methods.hierarchical.result:HierarchicalRegression": Listing(
        "hierarchical regression", "hierarchical:of_hierarchical", "regression_findings:of_hierarchical"
    ),
    "methods.regression.at:Fitted": Listing(pictures="regression:of_fitted"),
    "methods.curves.result:Curve": Listing("curve", "regression:of_curve", "regression_findings:of_curve"),
    "methods.kriging.result:Kriging": Listing("kriging", "kriging:of_kriging", "of_kriging"),
    "methods.kriging.latent.result:LatentKriging": Listing("latent kriging", "kriging:of_kriging", "of_kriging"),
    "methods.kriging.loo:LeaveOneOut": Listing("leave-one-out", "regression:of_leave_one_out", "of_leave_one_out"),
    "methods.kriging.variogram:Variogram": Listing("variogram", "kriging:of_variogram"),
    "bayes.result:Posterior": Listing(pictures="posteriors:of_posterior", findings="of_posterior"),
    "bayes.conjugate:Conjugate": Listing("exact posterior"),
    "bayes.numerical:Numerical": Listing("numerical posterior"),
    "bayes.conditional:ConditionalPosterior": Listing(
        "conditional posterior", findings="regression_findings:of_conditional"
    ),
    "bayes.discrete:DiscretePosterior": Listing("discrete posterior"),
    "bayes.checks:PredictiveCheck": Listing("predictive check", "checks:of_check"),
    "bayes.checks:PosteriorLoo": Listing("posterior leave-one-out", "checks:of_loo"),
    "bayes.loo_comparison:LooComparison": Listing("posterior comparison", "checks:of_comparison", "of_comparison"),
    "bayes.empirical:Shrinkage": Listing("shrinkage", "posteriors:of_shrinkage", "of_shrinkage"),
    "tasks.study:Study": Listing("study", "study:of_study", "of_study"),
    "tasks.capability:Capability": Listing("capability", "figures:of_capability", "of_capability"),
    "tasks.classify:Classifier": Listing("classifier", "classifiers:of_classifier", "of_classifier"),
    "tasks.groups.result:Groups": Listing("groups", "groups:of_groups", "group_findings:of_groups"),
    "tasks.groups.empirical:EmpiricalGroups": Listing(None, "empirical:of_curves", "group_findings:of_curves"),
    "tasks.streams.buffer:Buffered": Listing("stream", "groups:of_stream", "of_stream"),
    "tasks.streams.roots:RootEstimate": Listing("root"),
    "tasks.streams.stepper:Approximation": Listing("approximation", "fits:of_approximation"),
    "tasks.streams.regression:OnlineRegression": Listing("regression stream", "groups:of_stream", "of_stream"),
    "tasks.streams.regression:RegressionApproximation": Listing("regression approximation"),
    # The parts of results.
    "data.censoring:Censoring": Listing("censoring"),
    "data.scatter:Scatter": Listing("scatter"),
    "data.statistics:Centred": Listing("centred"),
    "data.weights:Weighting": Listing("weighting"),
    "families.constraints:Constraint": Listing("range"),
    "families.constraints:TowardsLimit": Listing("range towards a limit"),
    "families.tabulated:LogLinearDensity": Listing("tabulated curve"),
    "families.tabulated:TailCoordinate": Listing("line"),
    "families.tabulated:Members": Listing("members"),
    "model.links:Link": Listing("link"),
    "results.verdict:Tail": Listing("tail"),
    "methods.formulas.formula:Formula": Listing("formula"),
    "methods.regression.ridge:RidgePosterior": Listing("coefficient posterior"),
    "methods.kriging.inputs:KrigingInputs": Listing("kriging inputs"),
    "methods.kriging.sites:Measurements": Listing("kriging rows"),
    "methods.kriging.sites:Summary": Listing("kriging summary"),
    "bayes.grid:Grid": Listing("grid"),
    "bayes.draws:WeightedDraws": Listing("weighted draws"),
    "bayes.rates:Tally": Listing("tally"),
    "bayes.shares:Counts": Listing("counts"),
    "bayes.space:PriorSpace": Listing("parameter space"),
    "tasks.groups.comparison:GroupComparison": Listing("group comparison"),
    "tasks.groups.comparison:Contrast": Listing("contrast"),
    "tasks.study:Finding": Listing("finding"),
    "tasks.streams.regression:BatchReader": Listing("regression columns"),
}


def path_of(cls: type) -> str:
    return f"{cls.__module__.removeprefix('estimand.')}:{cls.__qualname__}"


@functools.lru_cache(maxsize=1024)
def listed(cls: type, job: Literal["saved", "pictures", "findings"]) -> str | None:
    listings = (REGISTRY.get(path_of(base), Listing()) for base in cls.__mro__)
    return next(filter(None, (getattr(listing, job) for listing in listings)), None)


def saved_kind(value: object) -> str | None:
    cls: type = type(value)
    return listed(cls, "saved")


@functools.cache
def saved_class(kind: str) -> Any:
    paths = {listing.saved: path for path, listing in REGISTRY.items()}
    return pkgutil.resolve_name(f"estimand.{paths[kind]}")


def picture_lister(cls: type) -> Callable[[Any], Any] | None:
    path = listed(cls, "pictures")
    return pkgutil.resolve_name(f"estimand.report.plots.{path}") if path else None


def findings_writer(cls: type) -> Callable[[Any, float], Any]:
    module, _, name = str(listed(cls, "findings")).rpartition(":")
    return pkgutil.resolve_name(f"estimand.report.{module or 'findings'}:{name}")

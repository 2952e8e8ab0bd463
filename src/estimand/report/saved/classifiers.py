"""Classifiers: a fit for each class, or the pooled neighbours with their votes."""

from typing import Any

from estimand.report.saved.kinds import Supplied, attributes, rebuilt
from estimand.tasks.classify import Classifier, DensityClassifier, NeighbourClassifier

_SHARED = ("classes", "priors", "names", "n", "n_missing", "_sizes", "_width")
_OWN = {DensityClassifier: ("fits",), NeighbourClassifier: ("k", "_pooled", "_votes")}


def state(rule: Classifier, whole: bool) -> dict[str, Any]:
    return attributes(rule, *_SHARED, *_OWN[type(rule)])


def restore(state: dict[str, Any], supplied: Supplied) -> Classifier:
    kind = DensityClassifier if "fits" in state else NeighbourClassifier
    return rebuilt(kind, state, *_SHARED, *_OWN[kind])

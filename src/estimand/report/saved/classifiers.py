"""Classifiers: a fit for each class, or the pooled neighbours with their votes."""

from typing import Any

from estimand.report.saved.kinds import Fields, Supplied
from estimand.tasks.classify import Classifier, DensityClassifier, NeighbourClassifier

_SHARED = Fields("classes priors names n n_missing sizes width")
_FIELDS = {
    DensityClassifier: Fields("fits", **_SHARED),
    NeighbourClassifier: Fields("k pooled votes", **_SHARED),
}


def state(rule: Classifier, whole: bool) -> dict[str, Any]:
    return _FIELDS[type(rule)].of(rule)


def restore(state: dict[str, Any], supplied: Supplied) -> Classifier:
    kind = DensityClassifier if "fits" in state else NeighbourClassifier
    return _FIELDS[kind].rebuilt(kind, state)

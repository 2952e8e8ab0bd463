"""Histograms, and kernel and nearest-neighbour densities. The last two are made of their rows."""

import pkgutil
from typing import Any

from estimand.methods.density.result import DensityFit
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("model dist names n n_missing", notes="own_notes")
_FITS = {"KDE": "kde:KDEFit", "KNN": "knn:KNNFit", "Histogram": "histogram:HistogramFit"}


def state(fit: DensityFit, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(fit)


def restore(state: dict[str, Any], supplied: Supplied) -> DensityFit:
    kind = pkgutil.resolve_name(f"estimand.methods.density.{_FITS[type(state['model']).__name__]}")
    return _FIELDS.rebuilt(kind, state)


def with_rows(saved: DensityFit, data: Any, columns: dict[str, Any]) -> DensityFit:
    """A density uses nothing that the file lacks."""
    return saved

"""Histograms, and kernel and nearest-neighbour densities. The last two are made of their rows."""

import pkgutil
from typing import Any

from estimand.methods.density.result import DensityFit
from estimand.report.saved.kinds import Supplied, attributes, rebuilt

_FIELDS = ("model", "dist", "names", "n", "n_missing", "_notes")
_FITS = {"KDE": "kde:KDEFit", "KNN": "knn:KNNFit", "Histogram": "histogram:HistogramFit"}


def state(fit: DensityFit, whole: bool) -> dict[str, Any]:
    return attributes(fit, *_FIELDS)


def restore(state: dict[str, Any], supplied: Supplied) -> DensityFit:
    kind = pkgutil.resolve_name(f"estimand.methods.density.{_FITS[type(state['model']).__name__]}")
    return rebuilt(kind, state, *_FIELDS)


def with_rows(saved: DensityFit, data: Any, columns: dict[str, Any]) -> DensityFit:
    """A density uses nothing that the file lacks."""
    return saved

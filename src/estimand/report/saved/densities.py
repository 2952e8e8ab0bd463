"""Histograms, and kernel and nearest-neighbour densities. The last two are made of their rows."""

from typing import Any

from estimand.families.density.histogram import Histogram
from estimand.families.density.kde import KDE
from estimand.families.density.knn import KNN
from estimand.methods.density.histogram import HistogramFit
from estimand.methods.density.kde import KDEFit
from estimand.methods.density.knn import KNNFit
from estimand.methods.density.result import DensityFit
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("model dist names n n_missing", notes="own_notes")
_FITS = {KDE: KDEFit, KNN: KNNFit, Histogram: HistogramFit}


def state(fit: DensityFit, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(fit)


def restore(state: dict[str, Any], supplied: Supplied) -> DensityFit:
    return _FIELDS.rebuilt(_FITS[type(state["model"])], state)


def with_rows(saved: DensityFit, data: Any, columns: dict[str, Any]) -> DensityFit:
    """A density uses nothing that the file lacks."""
    return saved

"""The rows as points in space, on which a mixture of any family is judged by its responsibilities alone."""

from typing import NamedTuple

import numpy as np

from estimand.data.tied_columns import usual_steps
from estimand.methods.mixture.scan_statistic import Excess, unexplained
from estimand.numerics.linalg import finite
from estimand.numerics.quadrature import log_sum
from estimand.numerics.seeds import own_rng
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

# Relative to the largest, a variance that is only rounding.
_FLAT = 1e-12
# With fewer rows than this for each entry of the covariances, EM hardly moves a row from one component to another.
_ROWS_PER_ENTRY = 3
# A component that owes this share of a variance to one row may be on its way to shrinking onto that row.
_MUCH_SPREAD = 0.15
# Relative to the others', the variance at which a handful of rows is taken for chance.
_NARROW = 0.01
# Relative to the step between tied values, the narrowest component.
_WITHIN_STEP = 0.3
_ROWS_FOR_STEPS = 1000
# The mean responsibility for its own rows of a component that lies plainly apart.
PURE = 0.98


class Cloud(NamedTuple):
    """The rows as points in which distances mean something, one point in each column."""

    columns: Array
    weights: Array
    counts: Array  # how many real rows each stands for, as evidence that a component is more than chance
    collapsible: Array  # for each component: whether it can gain likelihood by shrinking
    shape: str = "full"  # of such components: "full", "diagonal" or "spherical"
    gaps: Array | None = None  # from each value to the nearest other, where values may be tied
    located: Array | None = None  # marks the rows that have no censored or missing entry, unless all do
    steps: Array | None = None  # for each column of a table, the step that it was rounded to or 0, unless all are 0
    spread_out: Array | None = None  # marks the columns whose values the model spreads over their steps, if any

    @property
    def exact(self) -> "Cloud":
        """The columns in which a component can shrink."""
        if self.spread_out is None:
            return self
        columns = self.columns[~self.spread_out]
        return Cloud(columns, self.weights, self.counts, self.collapsible & bool(len(columns)), self.shape)

    @property
    def needed(self) -> int:
        """The fewest rows that give a component a spread."""
        return len(self.columns) + 1 if self.shape == "full" else 2

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are so few that a component bends to fit any of them."""
        entries = self.collapsible.sum() * self.needed * (self.needed - 1) / 2
        return bool(self.shape == "full" and self.counts.sum() < _ROWS_PER_ENTRY * entries)


def moments(cloud: Cloud, responsibilities: Array) -> tuple[Array, Array]:
    weighted = responsibilities * cloud.weights
    weighted /= weighted.sum(-1, keepdims=True)
    centres = weighted @ cloud.columns.T
    deviations = cloud.columns - centres[..., None]
    return centres, (deviations * weighted[..., None, :]) @ deviations.mT


def likeness(responsibilities: Array, others: Array, weights: Array) -> Array:
    """For each of the other mixtures, the least that a component has in common with its nearest there, from 0 to 1."""
    own, theirs = (np.sqrt(each * weights / (each @ weights)[..., None]) for each in (responsibilities, others))
    return (own @ theirs.mT).max(axis=-1).min(axis=-1)


def is_sensible(cloud: Cloud, responsibilities: Array) -> Array:
    """For each mixture, whether no component has shrunk onto tied values or a handful of rows."""
    cloud = cloud.exact
    sizes, needed = responsibilities @ cloud.counts, cloud.needed
    bad = (sizes < needed - 0.3) & cloud.collapsible
    # A few rows far from all the others are a cluster, however tight.
    if np.count_nonzero(handful := (sizes < 2 * needed + 6) & cloud.collapsible):
        handful &= (np.square(responsibilities) @ cloud.counts < 0.9999 * sizes) | (sizes < needed + 2.5)
        if np.count_nonzero(suspects := handful.any(-1)):
            bad[suspects] |= handful[suspects] & (_narrowness(cloud, responsibilities[suspects]) < _NARROW)
    if cloud.gaps is not None and cloud.collapsible.any():
        gaps = responsibilities @ (cloud.weights * cloud.gaps) / (responsibilities @ cloud.weights)
        spreads = finite(moments(cloud, responsibilities)[1].trace(0, -2, -1))
        bad |= (spreads < (_WITHIN_STEP * gaps) ** 2) & cloud.collapsible
    return ~bad.any(-1) & np.isfinite(sizes.sum(-1)) & ~is_sliced(cloud, responsibilities)


def rounding_steps(columns: Array) -> Array | None:
    """For each column of tied values, the usual step between them."""
    steps = usual_steps(columns[:, :: 1 + columns.shape[1] // _ROWS_FOR_STEPS])
    return steps if steps.any() else None


def is_sliced(cloud: Cloud, responsibilities: Array) -> Array:
    """For each mixture, whether a component is a slice of the others at one value of a rounded column.

    A column that is as narrow in them all, as a rare flag is, and a cluster that lies apart are not slices.
    """
    if cloud.steps is None or cloud.spread_out is not None or not cloud.collapsible.any():
        return np.zeros(len(responsibilities), bool)
    weighted, columns = responsibilities * cloud.weights, cloud.columns
    sizes = weighted.sum(-1, keepdims=True)
    variances = weighted @ np.square(columns.T) / sizes - np.square(weighted @ columns.T / sizes)
    pooled = (variances * sizes).sum(1, keepdims=True) / cloud.weights.sum()
    least = np.square(_WITHIN_STEP * cloud.steps)
    is_thin = ((variances < least) & (pooled > 2 * least) & (least > 0)).any(-1)
    overlaps = np.vecdot(weighted, responsibilities) < PURE * sizes[..., 0]
    is_seen = responsibilities @ cloud.counts > cloud.needed
    return (is_thin & overlaps & is_seen & cloud.collapsible).any(-1)


def _narrowness(cloud: Cloud, responsibilities: Array) -> Array:
    """Each component's variance in its narrowest direction, relative to the others'."""
    centres, scatter = map(finite, moments(cloud, responsibilities))
    if cloud.shape == "full" and len(cloud.columns) > 1:
        # Measured against the average component, since columns may be strongly correlated in all of them.
        sizes = responsibilities @ cloud.counts
        pooled = np.nan_to_num(np.einsum("sk,skab->sab", sizes / sizes.sum(-1, keepdims=True), scatter))[:, None]
        return np.linalg.eigvals(np.nan_to_num(np.linalg.pinv(pooled, hermitian=True) @ scatter)).real.min(-1)
    # The furthest row is left out, since a component that an outlier has widened is no measure of the others.
    variances = np.diagonal(scatter, axis1=-2, axis2=-1)
    one_row = responsibilities * (cloud.weights / np.maximum(cloud.counts, 1.0))
    furthest = (np.square(cloud.columns - centres[..., None]) * one_row[..., None, :]).max(-1)
    trimmed = variances - furthest / (responsibilities @ cloud.weights)[..., None]
    widest = np.fmax(trimmed, 0.0).max(axis=-2, keepdims=True) + 1e-300
    return (variances / widest).min(-1) if cloud.shape == "diagonal" else variances.sum(-1) / widest.sum(-1)


def _whiteners(scatter: Array) -> tuple[Array, Array]:
    """Matrices that make a stack of scatters round, and the logs of their determinants."""
    variances, axes = np.linalg.eigh(finite(scatter))
    widths = np.sqrt(np.maximum(variances, _FLAT * variances[..., -1:]) + 1e-300)
    return axes.mT / widths[..., None], -np.log(widths).sum(-1)


def _own_distances(cloud: Cloud, responsibilities: Array) -> tuple[Array, Array, Array]:
    """Each row's squared distance from each component in its widths; their log determinants; and their scatters."""
    found = []
    for own in responsibilities:
        centre, scatter = moments(cloud, own)
        whitener, log_det = _whiteners(scatter)
        z = whitener @ (cloud.columns - centre[:, None])
        found.append((np.einsum("ij,ij->j", z, z), log_det, scatter))
    distances, log_dets, scatters = map(np.array, zip(*found, strict=True))
    return distances, log_dets, scatters


def remoteness(cloud: Cloud, responsibilities: Array) -> Array:
    """How far each row lies from its own components."""
    return np.nansum(_own_distances(cloud, responsibilities)[0] * responsibilities, axis=0)


def may_collapse(cloud: Cloud, responsibilities: Array) -> bool:
    """Whether a component owes much of its spread to one row, as with an outlier or a handful of rows."""
    if not (cloud := cloud.exact).collapsible.any():
        return False
    furthest = (_own_distances(cloud, responsibilities)[0] * responsibilities).max(axis=1)
    return bool(np.any(cloud.collapsible & (furthest > _MUCH_SPREAD * (responsibilities @ cloud.counts))))


def excesses(cloud: Cloud, responsibilities: Array, least_evidence: float) -> list[Excess]:
    """What Normal components with these responsibilities would leave unexplained."""
    rows = np.arange(len(cloud.weights))
    if cloud.located is not None:
        rows = rows[cloud.located]
        cloud = cloud._replace(columns=cloud.columns[:, rows], weights=cloud.weights[rows], counts=cloud.counts[rows])
        responsibilities = responsibilities[:, rows]
    if cloud.steps is not None:
        # Spread over its step, a rounded value is no peak.
        dither = cloud.steps[:, None] * own_rng().uniform(-0.5, 0.5, cloud.columns.shape)
        cloud = cloud._replace(columns=cloud.columns + dither)
    distances, log_dets, scatters = _own_distances(cloud, responsibilities)
    shares = responsibilities @ cloud.weights / cloud.weights.sum()
    # Neighbourhoods take the shape of the average component.
    whitener, log_det = _whiteners(np.tensordot(shares, scatters, 1))
    logs = log_sum((np.log(shares) + log_dets)[:, None] - distances / 2) - log_det - len(whitener) * LOG_SQRT_2PI
    found = unexplained(whitener @ cloud.columns, cloud.weights, cloud.counts, logs)
    return [excess._replace(rows=rows[excess.rows]) for excess in found if excess.evidence > least_evidence]

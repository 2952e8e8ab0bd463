"""What the covariances of a mixture's Normal components share: their volume, their shape and their orientation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from estimand.families.multivariate.normal import MultivariateNormal

# An aspect is that of the identity matrix, equal in all the components, or each one's own.
IDENTITY, EQUAL, VARYING = range(3)
ASPECTS = ("volume", "shape", "orientation")
_ASPECTS_OF = {"spherical": ASPECTS[:1], "diagonal": ASPECTS[:2], "full": ASPECTS}


class Structure(NamedTuple):
    """A covariance is volume x orientation @ shape @ orientation.T, and its shape is diagonal with determinant 1."""

    volume: int
    shape: int
    orientation: int

    @classmethod
    def of(cls, mixture: Any) -> "Structure":
        """Of a `MultivariateNormal`, or a mixture whose first component is one."""
        (part, *_), tied = _parts_and_ties(mixture)
        own, tied = _ASPECTS_OF[part.covariance], ASPECTS if part.matrix_name in tied else tied
        return cls(*(IDENTITY if name not in own else EQUAL if name in tied else VARYING for name in ASPECTS))

    @property
    def code(self) -> str:
        """mclust's name for it."""
        return "".join("IEV"[aspect] for aspect in self)

    @property
    def covariance(self) -> str:
        return list(_ASPECTS_OF)[2 - self.count(IDENTITY)]

    @property
    def tied(self) -> tuple[str, ...]:
        return tuple(name for name, aspect in zip(ASPECTS, self, strict=True) if aspect == EQUAL)

    @property
    def own_form(self) -> str | None:
        """The form of matrix that a component could shrink onto a few rows as, or None if it shares the whole."""
        if self.volume == VARYING and VARYING not in self[1:]:
            return "spherical"
        return self.covariance if VARYING in self else None

    @property
    def needs_axes(self) -> bool:
        """Whether it ties just one of shape and orientation, which only the principal axes tell apart."""
        return self.orientation not in (IDENTITY, self.shape)

    def contains(self, other: "Structure", k: int) -> bool:
        """Whether `k` components of the other structure have this one too. A lone component shares all its aspects."""
        return all(mine >= min(theirs, VARYING if k > 1 else EQUAL) for mine, theirs in zip(self, other, strict=True))

    def n_params(self, k: int, width: int) -> int:
        """In the covariances of `k` components."""
        sizes = 1, width - 1, width * (width - 1) // 2
        return sum(size * (0, 1, k)[aspect] for size, aspect in zip(sizes, self, strict=True))


_FREE = EQUAL, VARYING
ALL_STRUCTURES = (
    *(Structure(volume, shape, IDENTITY) for shape in (IDENTITY, *_FREE) for volume in _FREE),
    *(Structure(volume, shape, orientation) for orientation in _FREE for shape in _FREE for volume in _FREE),
)


def are_blank_normals(parts: Sequence[Any], tied: Sequence[str]) -> bool:
    """Whether the components are one `MultivariateNormal`, with means of their own, nothing held and no priors."""
    first = parts[0]
    is_blank = isinstance(first, MultivariateNormal) and not first.priors and len(first.holes) == 2
    return is_blank and "mean" not in tied and all(part == first for part in parts)


def _parts_and_ties(model: Any) -> tuple[Sequence[Any], Sequence[str]]:
    return getattr(model, "components", [model]), getattr(model, "tied", ())


def check_nested(small: Any, large: Any) -> None:
    """Of Normals and their mixtures, the second must have all the components and all the freedom of the first."""
    if all(are_blank_normals(*_parts_and_ties(own)) for own in (small, large)):
        (inner, k), (outer, most) = ((Structure.of(own), getattr(own, "k", 1)) for own in (small, large))
        if k > most or not outer.contains(inner, k):
            raise ValueError(
                f"the fits are not nested: {inner.code} with k={k} is no special case of {outer.code} with k={most}; "
                "es.select compares them"
            )


def checked_ties(parts: Sequence[Any], tied: tuple[str, ...]) -> tuple[str, ...]:
    """The ties in their one spelling: aspects in order, or the matrix's name if they are all that it has."""
    first, named = parts[0], tied
    if isinstance(first, MultivariateNormal) and set(tied) & set(ASPECTS):
        own, named = _ASPECTS_OF[first.covariance], tuple(name for name in tied if name not in ASPECTS)
        if set(own) <= set(tied) or first.matrix_name in named:
            tied = named = tuple(dict.fromkeys((*named, first.matrix_name)))
        elif are_blank_normals(parts, tied):
            tied = (*named, *(name for name in own if name in tied))
        else:
            raise ValueError(
                "volume, shape and orientation can be tied apart only if the components are one MultivariateNormal, "
                "with means of their own, nothing held and no priors. So such a model has no posterior"
            )
    for name in named:
        if not all(name in part.holes and part.given[name] == first.given[name] for part in parts):
            advice = "; it is an aspect of a MultivariateNormal's covariance" * (name in ASPECTS[::2])
            raise ValueError(
                f"{name} can be tied only if every component leaves it to be estimated, in the same way{advice}"
            )
    return tied

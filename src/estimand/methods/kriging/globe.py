"""Longitude and latitude as points in space. Any kernel of the straight line between two is positive definite."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from estimand.data.columns import refuse_first
from estimand.numerics.types import Array

# The Earth's mean radius, in kilometres.
RADIUS = 6371.0088
# The positions of longitude and latitude among the inputs, or None on a plane.
Globe = tuple[int, int] | None
# A place is three coordinates, which come before those of the other inputs: east, north and up from the sites' middle.
PLACE = (0, 1, 2)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPELLINGS = ({"lon", "long", "lng", "longitude"}, {"lat", "latitude"})
_LIMITS = (360.0, 90.0)


def _named(names: Sequence[str]) -> list[int | None]:
    """The one column that is called longitude, as in `pickup_lon` or `decimalLongitude`, and the one for latitude."""
    words = [{word.lower() for word in _WORD.findall(name)} for name in names]
    found = [[i for i, own in enumerate(words) if own & spellings] for spellings in _SPELLINGS]
    return [own[0] if len(own) == 1 and found[0] != found[1] else None for own in found]


def find_globe(distance: str | None, names: Sequence[str], X: Array) -> Globe:
    """Unless told, only columns that are named as longitude and latitude, and could be degrees, are taken so."""
    if distance not in (None, "earth", "plane"):
        raise ValueError(f'distance must be "earth" or "plane", not {distance!r}')
    lon, lat = _named(names)
    if distance == "earth":
        if len(names) < 2:
            raise ValueError('distance="earth" needs two inputs, the longitude and the latitude')
        rest = (i for i in range(len(names)) if i not in (lon, lat))
        globe = next(rest) if lon is None else lon, next(rest) if lat is None else lat
        check_degrees(globe, X)
        return globe
    if distance == "plane" or lon is None or lat is None:
        return None
    # One mistyped row does not make metres of the others.
    if (np.abs(X[:, [lon, lat]]) > _LIMITS).any(axis=1).mean() > 0.5:
        return None
    check_degrees((lon, lat), X)
    return lon, lat


def check_degrees(globe: Globe, X: Array) -> None:
    for place, what, limit in zip(globe or (), ("longitude", "latitude"), _LIMITS, strict=False):
        problem = (
            f"the {what} in row {{row}} is {{value}}, beyond {limit:g} degrees; correct it, see that longitude and"
            ' latitude are not swapped, or fit with distance="plane"'
        )
        refuse_first(np.abs(X[:, place]) > limit, X[:, place], problem)


def input_axes(globe: Globe, count: int) -> list[tuple[int, ...]]:
    """The coordinates of each input. Longitude and latitude share theirs."""
    others = iter(range(len(PLACE) if globe else 0, count + 1))
    return [PLACE if i in (globe or ()) else (next(others),) for i in range(count)]


def one_name_each(globe: Globe, X: Array) -> Array:
    """The rows, with one way to write each place, as at a pole or on the date line."""
    if globe is None:
        return X
    X, (lon, lat) = X.copy(), X[:, globe].T
    X[:, globe[0]] = np.where(np.abs(lat) == 90, 0.0, lon - 360 * np.floor((lon + 180) / 360))
    return X


def _unit_vectors(lon: Array, lat: Array) -> Array:
    return np.array(
        [special.cosdg(lat) * special.cosdg(lon), special.cosdg(lat) * special.sindg(lon), special.sindg(lat)]
    )


def local_axes(globe: Globe, X: Array) -> Array:
    """East, north and up in the middle of these places, as rows."""
    x, y, z = _unit_vectors(*X[:, globe].T).mean(axis=1)
    lon, lat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return _unit_vectors(np.array([lon + 90, lon, lon]), np.array([0.0, lat + 90, lat])).T


def in_space(globe: tuple[int, int], axes: Array, X: Array) -> Array:
    """A point in each column."""
    places = _unit_vectors(*one_name_each(globe, X)[:, globe].T)
    return np.vstack([RADIUS * np.einsum("ij,jn->in", axes, places), np.delete(X, globe, axis=1).T])


def along_surface(chords: Array) -> Array:
    return 2 * RADIUS * np.arcsin(np.minimum(chords / (2 * RADIUS), 1.0))

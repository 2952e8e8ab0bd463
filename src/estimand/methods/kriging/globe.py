"""Longitude and latitude as points in space. Any kernel of the straight line between two is positive definite."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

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
_SPELLINGS = [re.compile(rf"[xy]?({stem})s?(dd|deg)?") for stem in ("lon|long|lng|longitude?", "lat|latitude?")]
_OTHER_UNITS = re.compile(r"k?m|(kilo)?met(er|re)s?|mi|miles|ft|feet|utm|rads?|radians?")
_LIMITS = (360.0, 90.0)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _named(names: Sequence[str]) -> list[tuple[int | None, int | None]]:
    """The likeliest pairs of columns to be longitude and latitude, as in `pickup_lon` or `decimalLatitude`."""
    words = list(map(_words, names))
    # For each column that has the word, the rest of its name.
    lons, lats = (
        {i: rest for i, own in enumerate(words) if (rest := [w for w in own if not spelling.fullmatch(w)]) != own}
        for spelling in _SPELLINGS
    )
    both = lons.keys() & lats.keys()
    # Before other words, "long" is an adjective, unless a latitude has those too.
    adjectives = {i for i, rest in lons.items() if rest and words[i][0] == "long" and rest not in lats.values()}
    candidates: list[list[Any]] = [sorted(lons.keys() - both - adjectives), sorted(lats.keys() - both)]
    ranks = {
        (lon, lat): ((lons.get(lon) == []) + (lats.get(lat) == []), lons.get(lon) == lats.get(lat))
        for lon, lat in itertools.product(*(own or [None] for own in candidates))
    }
    return [pair for pair, rank in ranks.items() if rank == max(ranks.values())]


def find_globe(distance: str | None, names: Sequence[str], X: Array) -> tuple[Globe, str]:
    """Unless told, only columns that are named as longitude and latitude, and could be degrees, are taken so.

    With the globe comes any note on how distances are measured.
    """
    if distance not in (None, "earth", "plane"):
        raise ValueError(f'distance must be "earth" or "plane", not {distance!r}')
    pairs = _named(names)
    lon, lat = pairs[0]
    if distance == "plane" or (distance is None and None in (lon, lat)):
        return None, ""
    if len(names) < 2:
        raise ValueError('distance="earth" needs two inputs, the longitude and the latitude')
    rest = (i for i in range(len(names)) if i not in (lon, lat))
    globe = next(rest) if lon is None else lon, next(rest) if lat is None else lat
    east, north = (names[i] for i in globe)
    has_units = any(map(_OTHER_UNITS.fullmatch, _words(east) + _words(north)))
    # One mistyped row does not make metres of the others.
    if distance is None and (has_units or (np.abs(X[:, globe]) > _LIMITS).any(axis=1).mean() > 0.5):
        why = "are not in degrees" if has_units else "are swapped, or are not in degrees"
        return None, f"Distances are on a plane, because the longitude {east} and the latitude {north} {why}."
    if len(pairs) > 1:
        rivals = ", ".join(name for i, name in enumerate(names) if any(i in pair for pair in pairs))
        raise ValueError(
            f'it is unclear which of {rivals} are the place; name just those "lon" and "lat", or pass distance="plane"'
        )
    if has_units:
        raise ValueError(f'distance="earth" takes degrees, unlike {east} and {north}; convert and rename them')
    check_degrees(globe, X)
    return globe, f"Distances are in kilometres on the globe, from the longitude {east} and the latitude {north}."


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


def own_axes(count: int) -> tuple[tuple[int, ...], ...]:
    """Longitude alone, as a point on the equator, and latitude alone. They follow the coordinates of `count` inputs."""
    return (count + 1, count + 2), (count + 3,)


def around(longitudes: Array, middle: float) -> Array:
    """The same longitudes, written within half a turn of `middle`."""
    return longitudes - 360 * np.floor((longitudes - middle + 180) / 360)


def one_name_each(globe: Globe, X: Array) -> Array:
    """The rows, with one way to write each place, as at a pole or on the date line."""
    if globe is None:
        return X
    X, (lon, lat) = X.copy(), X[:, globe].T
    X[:, globe[0]] = np.where(np.abs(lat) == 90, 0.0, around(lon, 0.0))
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
    lon, lat = one_name_each(globe, X)[:, globe].T
    places = RADIUS * np.einsum("ij,jn->in", axes, _unit_vectors(lon, lat))
    # A pole is equally far from every longitude.
    ring = RADIUS * _unit_vectors(lon, 0 * lat)[:2] * (np.abs(lat) != 90)
    return np.vstack([places, np.delete(X, globe, axis=1).T, ring, RADIUS * np.radians(lat)])


def compass_gaps(axes: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """How far east and north each gap between places in space runs at its own middle, up to a common factor."""
    up, gaps = (first + second).T, (first - second).T
    east = np.cross(axes[:, 2], up)
    along, across = np.vecdot(gaps, east) * np.linalg.norm(up, axis=1), np.vecdot(gaps, np.cross(up, east))
    # Across a pole, every way is north or south.
    return along, np.where(east.any(axis=1), across, 1.0)


def along_surface(chords: Array) -> Array:
    return 2 * RADIUS * np.arcsin(np.minimum(chords / (2 * RADIUS), 1.0))

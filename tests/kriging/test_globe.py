"""Longitude and latitude, against textbook kriging on distances by the haversine formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import estimand as es

K, RADIUS = es.kernels, 6371.0088
rng = np.random.default_rng(0)
WORLD = pd.DataFrame({"lon": rng.uniform(-180, 180, 60), "lat": np.degrees(np.arcsin(rng.uniform(-1, 1, 60)))})
WORLD["day"] = np.datetime64("2020-01-01") + rng.integers(0, 4, 60).astype("m8[D]")
WORLD["z"] = (
    np.sin(np.radians(WORLD.lon)) * np.cos(np.radians(WORLD.lat))
    + np.sin(np.radians(WORLD.lat))
    + WORLD.day.dt.day / 3
    + rng.normal(0, 0.2, 60)
)
PLACES = WORLD[["lon", "lat"]].to_numpy()


def chords(a, b):
    (lon, lat), (other_lon, other_lat) = np.radians(a).T[:, :, None], np.radians(b).T[:, None]
    haversine = (
        np.sin((lat - other_lat) / 2) ** 2 + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    )
    return 2 * RADIUS * np.sqrt(haversine)


@pytest.mark.parametrize("options", [{}, {"neighbours": 60}])
def test_predictions_and_their_file(book, options, tmp_path):
    new = np.array([[180, 5], [-180, 5], [10, 90], [-70, 90], [350, 0], [-10, 0]])
    given = {"kernel": K.Matern12(2.0, 4000), "noise_variance": 0.1, "distance": "earth"}
    es.krige(X=PLACES, y=WORLD.z, **given, **options).save(tmp_path / "k.json")
    own, cross, other = (2 * np.exp(-chords(a, b) / 4000) for a, b in [(PLACES, PLACES), (PLACES, new), (new, new)])
    mean, cov = book.predict(own + 0.1 * np.eye(60), np.ones((60, 1)), WORLD.z, cross, other, np.ones((6, 1)))
    fit = es.load(tmp_path / "k.json")
    assert_allclose(fit.predict(new), mean)
    assert_allclose(fit.covariance(new, latent=True), cov, atol=1e-8)


def test_a_place_and_a_day_have_a_lengthscale_each(book):
    fit = es.krige("z ~ 1", WORLD, coords=["lat", "day", "lon"])
    days = np.subtract.outer(*[WORLD.day.dt.day.to_numpy()] * 2)

    def loglik(variance, km, time, noise):
        t = np.sqrt(3) * np.hypot(chords(PLACES, PLACES) / km, days / time)
        return book.loglik(variance * (1 + t) * np.exp(-t) + noise * np.eye(60), np.ones((60, 1)), WORLD.z.to_numpy())

    best = np.r_[fit.params["variance"], fit.params["lengthscale"], fit.params["noise_variance"]]
    assert_allclose(fit.loglik, loglik(*best))
    assert all(loglik(*best * np.exp(move)) < fit.loglik for move in np.r_[np.eye(4), -np.eye(4)] / 100)

    found, (i, j) = fit.variogram(bins=1, max_distance=9000), np.triu_indices(60, 1)
    arcs = 2 * RADIUS * np.arcsin(chords(PLACES, PLACES)[i, j] / (2 * RADIUS))
    assert_allclose(found.distance, arcs[(arcs < 9000) & (days[i, j] == 0)].mean())
    assert "distance in km" in str(found)
    with pytest.raises(ValueError, match="different units"):
        fit.variogram(inputs=["lon", "lat", "day"])


@pytest.mark.parametrize(
    ("names", "factor", "is_globe"),
    [
        (["decimalLongitude", "decimalLatitude"], 1, True),
        (["site_lng", "LAT"], 1, True),
        (["longevity", "latency"], 1, False),
        (["long", "lat"], 1e4, False),
    ],
)
def test_names_that_plainly_say_so(names, factor, is_globe):
    fit = es.krige(X=pd.DataFrame(factor * PLACES, columns=names), y=WORLD.z)
    assert any("globe" in note for note in fit.notes) == is_globe


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"kernel": K.RBF(lengthscale=2)}, "kilometres or degrees"),
        ({"kernel": K.RBF(inputs="lat")}, "both or neither"),
        ({"kernel": K.Periodic(), "distance": "earth"}, "no period"),
        ({"distance": "sphere"}, "distance must be"),
        ({"distance": "earth", "coords": ["lat"]}, "two inputs"),
        ({"data": WORLD.assign(lat=WORLD.lat.mask(WORLD.index == 7, 99))}, "latitude in row 7"),
    ],
)
def test_refusals(options, problem):
    with pytest.raises(ValueError, match=problem):
        es.krige("z ~ 1", **{"data": WORLD, "coords": ["lon", "lat"]} | options)


def test_a_map_across_the_date_line():
    islands = WORLD.assign(lon=(WORLD.lon / 18) % 360 - 180, lat=WORLD.lat / 9)
    ax = es.krige("z ~ 1", islands, coords=["lat", "lon"]).plot("mean")
    assert ax.get_xlabel() == "lon"
    assert_allclose(ax.get_xlim(), [170, 190], atol=1)


def test_a_trend_reads_a_longitude_as_it_was_fitted(tmp_path):
    west = WORLD.assign(lon=250 + WORLD.lon / 18)
    es.krige("z ~ lon + lat", west, coords=["lon", "lat"]).save(tmp_path / "k.json")
    new = np.array([[250.0, 40], [-110, 40], [265, 40], [-95, 40]])
    found = es.load(tmp_path / "k.json").predict(new)
    assert_allclose(found[::2], found[1::2])
    assert new[1, 0] == -110


def with_names(names, places=PLACES, **options):
    columns = np.c_[places, WORLD.z.to_numpy()[::-1], places[::-1, 1]][:, : len(names)]
    return es.krige(X=pd.DataFrame(columns, columns=names)[sorted(names)[::-1]], y=WORLD.z, kernel=K.RBF(), **options)


@pytest.mark.parametrize("distance", [None, "earth"])
@pytest.mark.parametrize(
    "names",
    [
        "lon lat long_term_rain",
        "lon lat home_lon home_lat",
        "site_lon site_lat sun_lat",
        "lons lats",
        "longitudes latitudes",
        "xlong xlat",
        "longitud latitud",
        "londd latdd",
        "long_wgs lat_wgs",
    ],
)
def test_which_columns_are_the_place(names, distance):
    lon, lat, *_ = names = names.split()
    assert f"globe, from the longitude {lon} and the latitude {lat}." in with_names(names, distance=distance).notes[0]


def test_names_that_do_not_settle_it():
    for names, places in [("lon_km lat_km", PLACES), ("lon_rad lat_rad", PLACES), ("lon lat", PLACES / 20 + [0, 110])]:
        assert "on a plane" in with_names(names.split(), places).notes[0]
    assert with_names(["long_term_rain", "lat"]).inputs.globe is None
    with pytest.raises(ValueError, match="takes degrees"):
        with_names(["lon_rad", "lat_rad"], distance="earth")
    with pytest.raises(ValueError, match="unclear which"):
        with_names(["from_lon", "from_lat", "to_lon", "to_lat"])


def test_bands_of_latitude(book, tmp_path):
    r = np.random.default_rng(0)
    lon, lat = r.uniform(-180, 180, 300), np.degrees(np.arcsin(r.uniform(0.2, 1, 300)))
    X, y = np.c_[lon, lat], np.sin(lat / 4) + r.normal(0, 0.1, 300)
    es.krige(X=X, y=y, distance="earth").save(tmp_path / "k.json")
    fit = es.load(tmp_path / "k.json")
    assert fit.loo.rmse < 0.11
    place, north = fit.params["lengthscale"]
    t = np.sqrt(3) * np.hypot(chords(X, X) / place, RADIUS * np.radians(lat - lat[:, None]) / north)
    cov = fit.params["variance"] * (1 + t) * np.exp(-t) + fit.params["noise_variance"] * np.eye(300)
    assert_allclose(fit.loglik, book.loglik(cov, np.ones((300, 1)), y))
    again = es.krige(X=X, y=y, distance="earth", kernel=fit.kernel, neighbours=60)
    assert_allclose(again.predict(X[:5]), fit.predict(X[:5]), atol=0.05)
    assert fit.variogram(1, 1200, angle=0).semivariance < 0.1 < fit.variogram(1, 1200, angle=90).semivariance
    with pytest.raises(ValueError, match="on the globe"):
        es.krige(X=X, y=y, kernel=fit.kernel)


def test_bands_of_longitude():
    y = np.sin(np.radians(4 * WORLD.lon)) + np.random.default_rng(0).normal(0, 0.1, 60)
    globe, plane = (es.krige(X=PLACES, y=y, distance=distance) for distance in ("earth", "plane"))
    assert globe.kernel.meridional
    assert globe.loo.rmse < plane.loo.rmse
    assert_allclose(*globe.predict([[180, 5], [-180, 5]]))


@pytest.mark.parametrize(("angle", "step"), [(0, [2, 0]), (45, [2, 1]), (90, [0, 1]), (135, [-2, 1])])
def test_each_pair_has_its_own_bearing(angle, step):
    starts = np.c_[np.arange(-180, 180, 30), np.full(12, 60)]
    fit = es.krige(X=np.r_[starts, starts + step], y=WORLD.z[:24], distance="earth", kernel=K.RBF(1, 100))
    assert fit.variogram(1, 300, angle=angle).pairs == 12

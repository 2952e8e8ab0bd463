import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import estimand as es

X = [1.0, 10.0, 3.0, 30.0]
DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
STAMPS = [pd.Timestamp(day) for day in DAYS]


@pytest.mark.parametrize(
    ("by", "keys"),
    [
        (["a", "b"] * 2, ["a", "b"]),
        (np.array(["a", "b"] * 2), ["a", "b"]),
        (np.array([-128, 127] * 2, np.int8), [-128, 127]),
        (np.array([1, 2**63 + 1] * 2, np.uint64), [1, 2**63 + 1]),
        (np.array([0.5, 1.5] * 2), [0.5, 1.5]),
        (np.array([False, True] * 2), [False, True]),
        ([1, "1"] * 2, [1, "1"]),
        ([("a", 1), ("a", 2)] * 2, [("a", 1), ("a", 2)]),
        (pd.Series([("a", 1), ("a", 2)] * 2), [("a", 1), ("a", 2)]),
        (DAYS * 2, DAYS),
        (np.array(DAYS * 2, "datetime64[ns]"), STAMPS),
        (pd.Series(STAMPS * 2), STAMPS),
        (pd.DatetimeIndex(STAMPS * 2), STAMPS),
        (pd.DatetimeIndex(STAMPS * 2).as_unit("ns"), STAMPS),
        (pd.TimedeltaIndex(["1D", "2D"] * 2).as_unit("ns"), [pd.Timedelta("1D"), pd.Timedelta("2D")]),
        (pd.Series([7, 9] * 2, dtype="Int64"), [7, 9]),
        (pd.Categorical(["z", "a"] * 2, categories=["z", "unused", "a"]), ["z", "a"]),
        (pl.Series(["a", "b"] * 2), ["a", "b"]),
        (pl.Series(DAYS * 2), DAYS),
        (pa.chunked_array([["a", "b"] * 2]), ["a", "b"]),
        (pd.DataFrame({"u": ["a"] * 4, "v": [1, 2] * 2}), [("a", 1), ("a", 2)]),
        (pl.DataFrame({"u": ["a"] * 4, "v": [1, 2] * 2}), [("a", 1), ("a", 2)]),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2)] * 2), [("a", 1), ("a", 2)]),
        ([["a"] * 4, np.array([1, 2] * 2)], [("a", 1), ("a", 2)]),
    ],
)
def test_keys_of_any_type(by, keys):
    groups = es.fit(es.Normal(), X, by=by)
    assert list(groups) == groups.to_frame().index.tolist() == keys
    assert [groups[key].params["mean"] for key in keys] == [2, 20]


@pytest.mark.parametrize("absent", [None, np.nan, pd.NA])
def test_rows_without_a_key_are_left_out_and_counted(absent):
    for by in ["a", "a", absent, "a"], pd.DataFrame({"u": ["a", "a", absent, "a"], "v": 1}):
        groups = es.fit(es.Normal(), X, by=by)
        assert (len(groups), groups.n_missing, groups.to_frame().n.tolist()) == (1, 1, [3])


def test_the_index_takes_the_names_of_the_columns():
    frame = pd.DataFrame({"site": ["a"] * 4, "year": [1, 2] * 2})
    assert es.fit(es.Normal(), X, by=frame.year).to_frame().index.name == "year"
    assert es.fit(es.Normal(), X, by=[frame.site, frame.year]).to_frame().index.names == ["site", "year"]


def test_indexes_that_disagree_are_refused():
    frame = pd.DataFrame({"x": X, "key": [1, 2] * 2})
    with pytest.raises(es.DataError, match="different indexes"):
        es.fit(es.Normal(), frame.x, by=frame.key.sort_values())

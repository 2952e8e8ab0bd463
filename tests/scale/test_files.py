"""What `es.scan` makes of files."""

import gc
import gzip
import os
import pickle
import tempfile
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import estimand as es
from estimand import progress
from estimand.data import fold
from estimand.data.files import spool
from estimand.data.order import exact_quantiles
from estimand.data.parts import Derived
from estimand.data.reading import read_sample
from estimand.data.scan import Scanned


@pytest.fixture
def passes(monkeypatch):
    made, run = [], Scanned.fold
    monkeypatch.setattr(Scanned, "fold", lambda *arguments: made.append(1) or run(*arguments))
    return made


@pytest.mark.parametrize(
    ("fit", "count"),
    [
        (lambda d: str(es.fit(es.Normal(), d["gappy"])), 1),
        (lambda d: str(es.fit(es.Gamma(), d["life"], weights=d["weight"])), 1),
        (lambda d: str(es.fit(es.Weibull(), d["life"])), 2),
        (lambda d: str(es.fit(es.MultivariateNormal(), d[["a", "b"]])), 1),
        (lambda d: es.select(d["life"], [es.Gamma, es.Weibull, es.LogNormal, es.Normal, es.Logistic]), 3),
    ],
)
def test_passes_are_few(fit, count, logs, passes):
    fit(logs)
    assert len(passes) == count


def test_memory_does_not_follow_the_size_of_a_row_group(tmp_path):
    rows = 6_000_000
    pq.write_table(
        pa.table({"x": np.arange(rows) + 0.5}), tmp_path / "one.parquet", row_group_size=rows, use_dictionary=False
    )
    used, before = [], pa.total_allocated_bytes()
    column = es.scan(tmp_path)["x"]
    column = Derived(lambda x: used.append(pa.total_allocated_bytes() - before) or x, column)
    tracemalloc.start()
    fit = es.fit(es.Normal(), column)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.params == pytest.approx({"mean": rows / 2, "sd": np.sqrt((rows**2 - 1) / 12)}, rel=1e-12)
    assert peak + max(used) < 8 * rows / 2


def test_threads_do_not_change_the_answer(logs, monkeypatch):
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(fold, "thread_count", lambda count=threads: count)
        found.append(es.fit(es.Weibull(), logs["life"]).params)
    assert found[0] == found[1]


def test_csv_types_come_from_every_cell(tmp_path):
    rows = 30_000
    lines = [f"{i % 7};{i % 3};;{'true' if i % 2 else 'False'}" for i in range(rows)]
    header = 'size;"the ""code""";late;ok\n'
    (tmp_path / "a.csv").write_text(header + "\n".join([*lines, "2,5;3a;4;NA"]))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"late;size\n6;NA\n"))
    files = es.scan(tmp_path, decimal=",")
    size = es.fit(es.Normal(), files["size"])
    assert (size.n, size.n_missing) == (rows + 1, 1)
    assert size.params["mean"] == pytest.approx((sum(i % 7 for i in range(rows)) + 2.5) / (rows + 1), rel=1e-12)
    assert es.fit(es.Normal(), files["late"]).params == pytest.approx({"mean": 5, "sd": 1})
    assert es.fit(es.Bernoulli(), files["ok"]).params == pytest.approx({"p": 0.5})
    assert list(es.fit(es.Categorical(), files['the "code"']).dist.levels) == ["0", "1", "2", "3a"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1.5\n2.5\n", {}, {"column0": [1.5, 2.5]}),
        ("1,2\n3,4\n", {"names": ["a", "b"]}, {"a": [1, 3], "b": [2, 4]}),
        ("x,y\n1,2\n", {"names": ["a", "b"]}, {"a": [1], "b": [2]}),
        ("2023,2024\n1,2\n", {"header": True}, {"2023": [1], "2024": [2]}),
        ("x,y\n1,é\n2,NA\n", {"encoding": "latin-1", "na_values": ["-"]}, {"x": [1, 2], "y": ["é", "NA"]}),
    ],
)
def test_csv_headers_and_options(text, options, expected, tmp_path):
    (path := tmp_path / "a[1].csv").write_text(text, "latin-1")
    (tmp_path / "a1.csv").write_text("not,this\n")
    assert es.scan(path, **options).collect().to_dict("list") == expected


@pytest.fixture
def spooled(tmp_path, monkeypatch):
    """A file whose parsed column does not stay in memory, and the temporary folder."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 0)
    (tmp_path / "a.csv").write_text("x\n" + "\n".join(map(str, range(10_000))))
    return tmp_path / "a.csv", scratch


def test_csv_copy_is_private_and_goes_with_its_last_user(spooled, monkeypatch):
    (path, scratch), files, make = spooled, [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(make(**options)) or files[-1])
    fit = es.fit(es.Logistic(), es.scan(path)["x"])
    # Numba makes one too, and closes it at once, to see if it can write its cache.
    (copy,) = (file for file in files if not file.closed)
    if os.name == "posix":
        assert not list(scratch.iterdir())
        assert os.fstat(copy.fileno()).st_mode & 0o077 == 0
    packed, params = pickle.dumps(fit), fit.params
    del fit
    gc.collect()
    assert all(file.closed for file in files)
    assert pickle.loads(packed).params == params


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_the_copy_and_leaves_it(spooled):
    column = es.scan(spooled[0])["x"]
    assert column.collect().sum() == 49_995_000
    if not (child := os.fork()):
        try:
            is_right = column.collect().sum() == 49_995_000
            del column
            gc.collect()
        finally:
            os._exit(0 if locals().get("is_right") else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert column.collect().sum() == 49_995_000


def test_parquet_types_and_folders(tmp_path):
    for year, price in ((2023, "1.50"), (2024, "2.50")):
        (folder := tmp_path / f"year={year}").mkdir()
        table = {"price": [Decimal(price), None], "paid": [True, None]} | ({"new": [1, 3]} if year == 2024 else {})
        pq.write_table(pa.table(table), folder / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    expected = {"price": [1.5, np.nan, 2.5, np.nan], "paid": [1, np.nan] * 2, "new": [np.nan, np.nan, 1, 3]}
    expected["year"] = [2023, 2023, 2024, 2024]
    pd.testing.assert_frame_equal(es.scan(tmp_path).collect(), pd.DataFrame(expected))
    assert es.scan(tmp_path)["year"].collect().tolist() == expected["year"]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_long_identifiers_stay_distinct(kind, tmp_path):
    rows = pd.DataFrame({"key": pd.array([2**60, 2**60 + 1, None], "Int64"), "huge": [1e300, 0.5, 2.0]})
    getattr(rows, f"to_{kind}")(tmp_path / "rows", index=False)
    files = es.scan(tmp_path)
    assert files["key"].collect()[:2].tolist() == [2**60, 2**60 + 1]
    assert (files["key"] == 2**60).collect()[:2].tolist() == [1, 0]
    assert es.fit(es.Categorical(), files["key"]).dist.levels == (2**60, 2**60 + 1)
    assert files["huge"].collect().tolist() == [1e300, 0.5, 2.0]


def test_errors_name_the_row_among_all(lazy, frame):
    row = int(np.argmax(frame["age"] > 80))
    with pytest.raises(es.DataError, match=f"row {row} is") as caught:
        es.fit(es.Gamma(), 80 - lazy["age"])
    assert caught.value.row == row


def test_a_changed_file_is_noticed(tmp_path):
    path = tmp_path / "x.parquet"
    pq.write_table(pa.table({"x": np.arange(10_000.0)}), path)
    column = es.scan(path)["x"]
    pq.write_table(pa.table({"x": np.arange(20_000.0)}), path)
    with pytest.raises(es.DataError, match="has changed"):
        es.fit(es.Normal(), column)


def test_bad_input(tmp_path, logs):
    with pytest.raises(FileNotFoundError, match="no file matches"):
        es.scan(tmp_path / "*.csv")
    with pytest.raises(es.DataError, match="did you mean 'life'"):
        logs["lfe"]
    with pytest.raises(es.DataError, match="choose one"):
        es.fit(es.Normal(), logs)
    with pytest.raises(es.DataError, match="must be numbers, but row 0"):
        es.fit(es.Normal(), logs["region"])
    with pytest.raises(es.DataError, match="same kind"):
        es.fit(es.Normal(), logs["x"], weights=np.ones(5))
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(es.DataError, match=r"cannot read .*cut\.parquet"):
        es.scan(tmp_path / "cut.parquet")
    pq.write_table(pa.table({"x": np.empty(0)}), tmp_path / "empty.parquet")
    with pytest.raises(es.DataError, match="empty"):
        es.fit(es.Normal(), es.scan(tmp_path / "empty.parquet")["x"])


REFUSED = {
    "kriging": lambda d: es.krige("y ~ 1", d, coords=["a", "b"]),
    "neighbours": lambda d: es.fit(es.KNN(), d["x"]),
    "joint kernel": lambda d: es.fit(es.KDE(), d[["a", "b"]]),
    "bootstrap": lambda d: es.fit(es.Laplace(), d["x"]).confint(method="bootstrap"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_stream_says_so(name, lazy):
    with pytest.raises(es.DataError, match="cannot be streamed or distributed"):
        REFUSED[name](lazy)


@pytest.mark.parametrize("name", ["life", "claims", "gappy"])
def test_exact_quantiles(name, logs, frame):
    shares = np.array([0, 1e-5, 1 / 3, 0.5, 0.999, 1])
    found = exact_quantiles(read_sample(logs[name]), shares)
    assert found == pytest.approx(np.nanquantile(frame[name], shares), rel=1e-13)


def test_a_long_pass_shows_progress(logs, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_has_viewer", lambda: True)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0.0)
    es.fit(es.Normal(), logs["x"])
    shown = capsys.readouterr().err
    assert "reading rows" in shown and "/280k" in shown


def test_a_long_censored_fit_is_drawn(logs):
    from matplotlib.figure import Figure

    lives = es.Censored.right(logs["time"], logs["failed"])
    assert es.fit(es.Weibull(), lives, truncated=(logs["entry"], None)).plot(ax=Figure().add_subplot()).has_data()


@pytest.mark.parametrize("family", [es.Binomial, es.BetaBinomial])
def test_trials_are_held_row_by_row(family, lazy, frame):
    found, exact = (es.fit(family(n=d["claims"] + d["weight"] + 1), d["claims"]) for d in (lazy, frame))
    assert found.loglik == pytest.approx(exact.loglik, rel=1e-9)
    assert found.stderr == pytest.approx(exact.stderr, rel=1e-4)


def test_trials_held_row_by_row_reach_a_posterior(logs, frame):
    found = es.posterior(es.Binomial(n=logs["claims"] + 2, p=es.Beta(1, 1)), logs["claims"]).params["p"]
    assert (found.a, found.b) == pytest.approx((1 + frame.claims.sum(), 1 + 2 * len(frame)))


def test_a_long_multivariate_t_is_close_to_that_of_its_rows(logs, frame):
    found, exact = (es.fit(es.MultivariateT(df=4), d[["a", "b"]]) for d in (logs, frame))
    assert np.all(np.abs(found.params["loc"] - exact.params["loc"]) < 0.2 * exact.stderr["loc"])
    assert found.loglik == pytest.approx(exact.loglik, abs=0.5)

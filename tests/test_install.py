"""What a user's environment must not break."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import estimand as es
from estimand.numerics.compiled import compiled

SOURCE = Path(es.__file__).parent

NOWHERE_TO_WRITE = """
import importlib, pkgutil, tempfile
import estimand.numerics

def refuse(*args, **options):
    raise OSError(30, "Read-only file system")

tempfile.TemporaryFile = refuse  # how Numba tests each place for its cache
for module in pkgutil.iter_modules(estimand.numerics.__path__):
    importlib.import_module(f"estimand.numerics.{module.name}")
print(estimand.numerics.compiled.compiled()(lambda x: 2 * x)(21))
"""


def output_of(script, **variables):
    environment = os.environ | {"PYTHONPATH": str(SOURCE.parent)} | variables
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert done.stderr == ""
    return done.stdout.strip()


def test_compiled_loops_need_no_writable_folder(tmp_path):
    (tmp_path / "job.py").write_text(NOWHERE_TO_WRITE)
    assert output_of(tmp_path / "job.py") == "42"


@pytest.fixture
def fresh_loop(tmp_path, monkeypatch):
    """Compiles one function as a new process would, with its cache under `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    return lambda: compiled()(double)


def zero_the_middle(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


def flip_a_bit_of_the_code(data):
    place = data.index(b"\x7fELF") + 70 if b"\x7fELF" in data else len(data) // 2
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.nbi", lambda data: b""),
        ("*.nbi", zero_the_middle),
        ("*.nbc", lambda data: data[: len(data) // 2]),
        ("*.nbc", flip_a_bit_of_the_code),
    ],
)
def test_a_damaged_cache_is_replaced(fresh_loop, tmp_path, files, damage):
    fresh_loop()(21)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    repairing, repaired = fresh_loop(), fresh_loop()
    assert (repairing(21), repaired(21)) == (42, 42)
    assert (len(repairing.stats.cache_hits), len(repaired.stats.cache_hits)) == (0, 1)


def test_a_full_disk_costs_only_the_cache(fresh_loop, tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    assert fresh_loop()(21) == 42
    assert not list(tmp_path.rglob("*.nb?"))


# Each compiled loop, on few enough rows for plain Python.
EVERY_LOOP = """
import json
import numpy as np
from scipy import sparse
from estimand.numerics import bin_sums, binning, blocks, box_tree, gaussian_mixture, lanes, locator, neighbours

rng = np.random.default_rng(0)
x, weights, points = rng.normal(size=5000), rng.random(5000), rng.random((2, 150))
edges, bin_sums._COMPILE_AFTER = np.linspace(x.min(), 3, 30), 0
grid, products = np.zeros(100), np.zeros((1, 6, lanes.LANES))
binning.spread_squares(grid, np.array([0, 33]), 10, rng.random((4, 2)), rng.random((4, 2)))
covariances = np.exp(-lanes.squared_distances(rng.random((2, 1, 6, lanes.LANES)), np.arange(2), np.full(2, 9.0)))
factors, lasts = lanes.cholesky(covariances, np.full((1, 6, lanes.LANES), 0.1), 1e-12)
lanes.whiten(factors, vectors := rng.random((2, 1, 6, lanes.LANES)))
lanes.multiply(covariances, lasts, 1e-12, products)
means, whiteners = rng.random((1, 2, 2)), np.tile(np.eye(2), (1, 2, 1, 1))
found = [
    *binning.cell_sums(x, weights, -2.0, 0.25, 16),
    locator.Locator(edges).totals(x, None, 10**9),
    bin_sums.bin_moments(x, weights, edges),
    binning.spread_discs(9 * points, None, np.array([[0.5, 0], [0.1, 0.4]]), 2, 10, 10),
    *gaussian_mixture.em_pass(points.T.copy(), np.empty(0), means, whiteners, np.zeros((1, 2)), False),
    neighbours.Tree(points.T).nearest(points.T[:5], 4),
    *next(box_tree.BoxTree(points, weights[:150]).near(points[:, :5], (0.01, 0.0, 1.0))),
    blocks.Mixed(points, sparse.csr_array(np.tril(rng.random((150, 3)))), compiled=True).gram(weights[:150]),
    grid, vectors, products,
]
print(json.dumps(np.concatenate([np.ravel(part) for part in found]).tolist()))
"""


def test_the_loops_give_the_same_answers_uncompiled(tmp_path):
    (tmp_path / "job.py").write_text(EVERY_LOOP)
    plain, machine = (json.loads(output_of(tmp_path / "job.py", NUMBA_DISABLE_JIT=flag)) for flag in "10")
    np.testing.assert_allclose(plain, machine, rtol=1e-9)


def test_no_loop_asks_numba_for_a_cache_itself():
    assert [path.name for path in SOURCE.rglob("*.py") if re.search(r"jit\(.*cache=", path.read_text("utf-8"))] == []

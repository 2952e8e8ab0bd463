import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import estimand as es

matplotlib.use("Agg")
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("repeatable")

EXAMPLES = Path(__file__).parents[1] / "examples"


def pytest_configure(config):
    """Workers fill the cores, so threads of BLAS would only spin. They start after this, and inherit the setting."""
    if getattr(config.option, "numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def faithful():
    return pd.read_csv(EXAMPLES / "faithful.csv")


@pytest.fixture(scope="session")
def portpirie():
    return pd.read_csv(EXAMPLES / "portpirie.csv")["level"]


@pytest.fixture(scope="session")
def genfan():
    table = pd.read_csv(EXAMPLES / "genfan.csv")
    return es.Censored(table["lower"], table["upper"].fillna(np.inf))


@pytest.fixture(scope="session")
def icu_arrivals():
    return pd.read_csv(EXAMPLES / "icu_arrivals.csv")["hour"]

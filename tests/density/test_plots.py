import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import estimand as es


@pytest.mark.parametrize("model", [es.KDE(), es.Histogram(), es.KNN()])
def test_pictures_are_labelled_and_leave_out_an_outlier(model):
    frame = pd.DataFrame(np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[1e6, 0]]], columns=["$a^$", "b"])
    for data in (frame["$a^$"], frame):
        ax = plt.Figure().subplots()
        assert es.fit(model, data).plot(ax) is ax
        ax.figure.draw_without_rendering()
        assert ax.get_xlabel().startswith("$a^$")
        assert ax.get_xlim()[1] < 30

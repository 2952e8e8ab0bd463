"""What is declared for type checkers and `help` agrees with what runs."""

import inspect
import pkgutil
import pydoc
import typing

import numpy as np
import pytest

import estimand as es
from estimand.methods.fit import _FITTERS
from estimand.tasks.calls.fit import FitOptions

KINDS = [kind for name in es.__all__ if isinstance(kind := getattr(es, name), type)]
FAMILIES = [kind for kind in KINDS if issubclass(kind, es.Distribution) and kind.__signature__ and kind.declared]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_annotates_every_spelling(family):
    annotated = [name for name, kind in inspect.get_annotations(family).items() if "ClassVar" not in str(kind)]
    wanted = [*inspect.signature(family).parameters.values()]
    positional = [p.name for p in wanted if p.kind is not p.KEYWORD_ONLY]
    named = [p.name for p in wanted if p.kind is p.KEYWORD_ONLY]
    assert [name for name in annotated if name == "_" or name[0] != "_"] == positional + ["_"] * bool(named) + named
    assert "Args:" in family.__doc__


@pytest.mark.parametrize("call", [es.select, es.posterior, es.regress, es.fit_curve, es.krige, es.Online.__init__])
def test_overloads_have_every_option(call):
    wanted = {p.name for p in inspect.signature(call).parameters.values() if p.kind is not p.VAR_KEYWORD}
    overloads = typing.get_overloads(call)
    assert overloads
    for overload in overloads:
        parameters = dict(inspect.signature(overload).parameters)
        (options,) = typing.get_args(parameters.pop("options").annotation)
        assert {*parameters, *options.__annotations__} == wanted


def test_fit_declares_the_options_of_every_fitter():
    options = [list(inspect.signature(pkgutil.resolve_name(place)).parameters)[2:] for place in _FITTERS.values()]
    assert set(FitOptions.__annotations__) == {"pool"}.union(*options)


def test_other_spellings_are_attributes():
    assert (es.Gamma(2, 4).scale, es.Gamma(mean=3, shape=2).scale, es.Gamma(2, 4).mean) == (0.25, 1.5, 0.5)
    assert (es.Normal(0, 2).precision, es.Beta(2, 6).concentration, es.BetaBinomial(5, 2, 6).p) == (0.25, 8, 0.25)
    assert (es.Gamma().scale, es.Gamma(scale=3).scale) == (None, 3)


def test_help_gives_the_formula_and_the_ranges():
    text = pydoc.render_doc(es.Weibull, renderer=pydoc.plaintext).partition("Method resolution order")[0]
    for part in ("Weibull(shape=None, scale=None)", "sf = exp(-(x / scale)^shape)", "shape: a number above 0."):
        assert part in text
    assert "(shape, rate) or (mean, shape) or (shape, scale)" in es.Gamma.__doc__
    assert list(inspect.signature(es.Shifted).parameters) == ["base", "shift"]
    assert "<lambda>" not in pydoc.render_doc(es.Burr)


def test_load_checks_the_kind(tmp_path):
    es.fit(es.Normal(), np.arange(5)).save(path := tmp_path / "fit.json")
    assert es.load(path, es.Fit).dist.mean == 2
    with pytest.raises(es.DataError, match="holds no Regression, but a saved fit"):
        es.load(path, es.Regression)
    with pytest.raises(TypeError, match="data="):
        es.load(path, np.arange(5))


def test_no_fitter_is_reached_up_the_layers():
    assert {place.split(".")[1] for place in _FITTERS.values()} == {"methods"}

"""The test that --against asks for."""

from collections.abc import Callable, Mapping
from typing import Any

import estimand as es
from estimand.cli import models
from estimand.cli.inputs import Observations
from estimand.cli.records import record_of_test
from estimand.results.ranking import Ranking
from estimand.results.result import Heading, Part, parts_of

# Tests by the headings that they are shown under.
Tests = Mapping[str, Any]


def _size(result: Any) -> float:
    return sum(own.n_params for own in (result.values() if isinstance(result, Mapping) else [result]))


def nested_test(own: Any, other: Any, written: str) -> Tests:
    """Either may be the wider."""
    is_wider = _size(own) >= _size(other)
    try:
        test = es.lr_test(other, own) if is_wider else es.lr_test(own, other)
    except ValueError as error:
        raise ValueError(f"--against, with the narrower model first: {error}") from None
    return {
        f"Is this model needed, against {written}?" if is_wider else f"Is {written} needed, against this model?": test
    }


def column_test(
    result: Any, seen: Observations | None, written: str, complete: Callable[[Any], Any] = lambda model: model
) -> Tests:
    """`complete` gives the other model what the command's own has from the file."""
    first = next(iter(result.values()), None) if isinstance(result, Mapping) else result
    if seen is None or (isinstance(first, Ranking) and (len(first) > 1 or first is not result)):
        raise ValueError("--against is for fit with one --family, or for regress")
    own, model = getattr(result, "best", result), complete(seen.suited(models.model(written)))
    return nested_test(own, es.fit(model, seen.data, **seen.options), written)


def parts_of_tests(tests: Tests) -> list[Part]:
    return [part for heading, test in tests.items() for part in (Heading(heading), *parts_of(test))]


def record_of_tests(tests: Tests) -> dict[str, Any]:
    return {"tests": [{"question": heading} | record_of_test(test) for heading, test in tests.items()]} if tests else {}

"""What --export prints: each distribution that a result has, as another tool writes it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from estimand.cli import applied
from estimand.cli.questions import Questions
from estimand.cli.records import is_posterior
from estimand.report.text import printable
from estimand.tasks.groups.plain import key_text


def _distributions(result: Any, questions: Questions) -> Iterator[tuple[str, Any]]:
    """With the words that tell each from the others. A posterior's is that of a new observation."""
    if isinstance(result, Mapping):
        for key, own in result.items():
            yield from ((f" of {key_text(key)}{where}", dist) for where, dist in _distributions(own, questions))
    elif applied.has_covariates(result) and (is_posterior(result) or not getattr(questions, "at", None)):
        raise ValueError("--export takes one distribution: for a regression, a fit and not a posterior, with --at")
    elif is_posterior(result):
        yield "", result.predictive
    else:
        yield from ((where, dist) for where, _, dist in questions.subjects(result))


def exports(result: Any, questions: Questions) -> dict[str, Any]:
    """An `Export` of each, or where only some have one, the reason for the others."""
    found: dict[str, Any] = {}
    for where, dist in _distributions(result, questions) if questions.export else ():
        try:
            if dist is None:
                raise ValueError("--export takes a distribution, and this result has none")
            found[f"distribution{where}"] = dist.export(questions.export)
        except ValueError as error:
            found[f"distribution{where}"] = error
    if found and all(isinstance(own, ValueError) for own in found.values()):
        raise next(iter(found.values()))
    return found


def text_of_exports(found: Mapping[str, Any]) -> str:
    return "\n\n".join(f"To draw from the {printable(name)}:\n{own}" for name, own in found.items())


def record_of_exports(found: Mapping[str, Any]) -> dict[str, Any]:
    records = {name: {"error": str(own)} if isinstance(own, ValueError) else asdict(own) for name, own in found.items()}
    return {"exports": records} if records else {}

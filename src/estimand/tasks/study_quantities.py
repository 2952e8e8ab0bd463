"""What a study asks of each estimate: functions of a distribution, and the numbers in their answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.families.circular import nearest_turn
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.results.result import Question, entry_labels


def _usual_questions(truth: Any) -> dict[str, Question]:
    def parameter(name: str) -> Question:
        spelling = truth.spelling_with({name}) if name not in truth.given else truth.spelling
        if isinstance(truth, Family) and truth.circular and name == "mean":
            return lambda dist: nearest_turn(dist.mean, truth.mean, dist.period)
        return lambda dist: dist.spelled(spelling)[name] if type(dist) is type(truth) else np.nan

    # A mixture's components have no order, so its parameters cannot be compared with the truth's.
    if isinstance(truth, JointMixture):
        return {"mean": lambda dist: dist.mean, "cov": lambda dist: dist.cov}
    if isinstance(truth, Mixture):
        return {"mean": lambda dist: dist.mean, "variance": lambda dist: dist.variance}
    names = [*truth.spelling.constraints]
    if "sd" in names and any("variance" in spelling.constraints for spelling in truth.spellings):
        names.append("variance")
    return {name: parameter(name) for name in names}


class Quantities:
    """`entries` has the label and the index of each number that each of `questions` gives, and `targets` its truth."""

    def __init__(self, truth: Any, chosen: Mapping[str, Question] | None) -> None:
        self.truth, self.questions = truth, _usual_questions(truth) if chosen is None else dict(chosen)
        self.are_parameters = chosen is None and not isinstance(truth, Mixture | JointMixture)
        self.answers = {name: np.asarray(question(truth), float) for name, question in self.questions.items()}
        columns = getattr(truth, "names", None) if chosen is None else None
        self.entries = {name: entry_labels(name, answer, columns) for name, answer in self.answers.items()}
        self.targets = {
            label: float(self.answers[name][index])
            for name, own in self.entries.items()
            for label, index in own.items()
        }

    def by_entry(self, name: str, value: Any) -> dict[str, float]:
        """An answer to one question, number by number."""
        shape, value = self.answers[name].shape, np.asarray(value, float)
        if value.shape != shape and not np.isnan(value).all():
            raise ValueError(f"{name} has the shape {shape}, but an estimate of it has {value.shape}")
        return {label: np.broadcast_to(value, shape)[index] for label, index in self.entries[name].items()}

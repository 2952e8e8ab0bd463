"""What EM needs of a mixture, beyond its step."""

from typing import Protocol

import numpy as np

from estimand.engine.em import EMSpace
from estimand.numerics.types import Array


class MixtureSpace(EMSpace, Protocol):
    """Every method takes a stack of points."""

    k: int

    def start(self, responsibilities: Array) -> Array:
        """The points that an M-step gives, for responsibilities of shape (starts, k, rows)."""

    def responsibilities(self, points: Array) -> Array: ...


def shares(log_joint: Array) -> tuple[Array, Array]:
    """Responsibilities and each row's log density, from components along the last axis but one. It reuses its input."""
    top = log_joint.max(axis=-2, keepdims=True)
    log_joint -= top
    # Denormal numbers are slow, and such shares are nothing anyway.
    np.exp(np.maximum(log_joint, -600.0, out=log_joint), out=log_joint)
    total = log_joint.sum(axis=-2, keepdims=True)
    log_joint *= 1 / total
    return log_joint, (np.log(total) + top)[..., 0, :]


def stick_log_weights(sticks: Array) -> Array:
    """The logs of the weights, from the log odds of their sticks, along the last axis."""
    logs, log_rests = np.zeros((*sticks.shape[:-1], sticks.shape[-1] + 1)), -np.logaddexp(0.0, sticks)
    logs[..., 1:] = log_rests.cumsum(axis=-1)
    logs[..., :-1] += sticks + log_rests
    return logs

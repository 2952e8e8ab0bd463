"""How many effective draws a posterior is asked for, and their seed."""

from typing import Any, NamedTuple

import numpy as np

from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Seed

# With fewer, the checks on the draws are themselves unreliable.
FEWEST_DRAWS = 400


class Effort(NamedTuple):
    draws: int | None = None
    seed: Seed = None

    @classmethod
    def checked(cls, draws: Any, seed: Seed) -> "Effort":
        if draws is not None and not (isinstance(draws, int | np.integer) and draws >= FEWEST_DRAWS):
            raise ValueError(f"draws must be a whole number of at least {FEWEST_DRAWS}, not {draws!r:.60}")
        own_rng(seed)
        return cls(None if draws is None else int(draws), seed)

    def rng(self) -> np.random.Generator:
        return own_rng(0 if self.seed is None else self.seed)

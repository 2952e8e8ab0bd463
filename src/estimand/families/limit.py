"""Another family that a family tends to, as a parameter runs to the end of its range."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from estimand.numerics.types import Value

if TYPE_CHECKING:
    from estimand.families.family import Family


@dataclass(frozen=True)
class Limit:
    """Another family that this one tends to. A model can reach it if it holds only parameters that it `carries`."""

    model: Callable[[Any], "Family"] = field(repr=False)  # from a member near the limit to the limiting model
    distance: Callable[[Any], Value] = field(repr=False)  # dimensionless, and zero at the limit
    why: str
    carries: dict[str, str] = field(default_factory=dict)  # parameters that keep their meaning, and their new names
    # Where a regression on the limit sets the reciprocal of this family's main parameter: both their names.
    inverts: dict[str, str] = field(default_factory=dict)
    # Where the limit lies inside the family: from a member near it to a start on its other side.
    beyond: Callable[[Any], "Family"] | None = field(default=None, repr=False)
    # Where there are two limiting models, such as mirror images: which of them a member is near.
    side: Callable[[Any], Value] = field(default=lambda near: True, repr=False)
    # Where a parameter runs to a finite value: from the limiting member to its name, that value, and a remote one.
    # Intervals look between the two for members that are plausible too.
    way_back: Callable[[Any], tuple[str, Value, Value]] | None = field(default=None, repr=False)
    # Whether it is the estimate when searches only shrink a part onto a value, where the likelihood has no bound.
    beats_spikes: bool = False

    def applies_to(self, model: "Family") -> bool:
        return all(value is None or name in self.carries for name, value in model.given.items())

    def model_for(self, model: "Family", near: "Family") -> "Family":
        """The limiting model, with what `model` holds."""
        given = model.given
        return self.model(near).replace(
            **{new: given[old] for old, new in self.carries.items() if given.get(old) is not None}
        )

"""The colours and names of what shares one picture: a scene's rival fits, or the scenes of several groups."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from estimand.report.plots.axes import FIT_COLOUR
from estimand.report.plots.marks import DOTS
from estimand.report.plots.parts import in_legend, plain_number
from estimand.report.plots.scene import Scene, Seen, band_name

# More bands than this would hide each other, so they are drawn only when a level is asked for.
_MOST_BANDS = 4
_MOST_PARAMETERS_SHOWN = 3

# By the name of each group. A scene that is alone in its picture has none.
Scenes = Mapping[str, Scene]


def _parameter_words(dist: Any) -> str:
    params = {name: value for name, value in dist.params.items() if value is not None}
    if len(params) > _MOST_PARAMETERS_SHOWN or not all(isinstance(value, float | int) for value in params.values()):
        return ""
    return ", ".join(f"{name} {plain_number(value, 4)}" for name, value in params.items())


class Layer(NamedTuple):
    scene: Scene
    name: str
    # Its number among the groups, or None if it is alone.
    row: int | None
    # Whether the fit's family goes in the legend.
    names_family: bool

    @property
    def colour(self) -> str:
        return FIT_COLOUR if self.row is None else f"C{self.row}"

    @property
    def data_colour(self) -> str:
        return DOTS if self.row is None else self.colour

    @property
    def data_name(self) -> str | None:
        return self.scene.data.name if self.row is None and self.scene.data else None

    def curves(self) -> Iterator[tuple[Seen, dict[str, Any]]]:
        for fit, style in self.scene.styles():
            if self.row is None and len(self.scene.fits) > 1:
                yield fit, style
                continue
            words = ", ".join(filter(None, [style["label"] * self.names_family, _parameter_words(fit.dist)]))
            name = ": ".join(filter(None, [self.name, words]))
            yield fit, style | {"color": self.colour, "label": in_legend(name), "linewidth": 1.6}

    def band_name(self, level: float | None) -> str | None:
        return self.scene.band_name(level) if self.row is None else None


def layers_of(scenes: Scenes) -> list[Layer]:
    families = {next(iter(scene.fits)) for scene in scenes.values()}
    is_alone = list(scenes) == [""]
    return [
        Layer(scene, name, None if is_alone else row, is_alone or len(families) > 1)
        for row, (name, scene) in enumerate(scenes.items())
    ]


def level_for(scenes: Scenes, level: Any, default: float) -> float | None:
    """`level` is `...` unless the user gave one."""
    return level if level is not ... else default if len(scenes) <= _MOST_BANDS else None


def explain_groups(ax: Any, layers: list[Layer], level: float | None, markers: str = "<>") -> None:
    """What all the groups draw in their own colours goes in the legend once, in grey."""
    if layers[0].row is None:
        return
    if level is not None:
        ax.fill([], [], color=DOTS, alpha=0.16, linewidth=0, label=f"{band_name(level)}s")
    for is_right in np.unique([side.is_right for layer in layers for side in layer.scene.censored]).tolist():
        name = "censored" if is_right else "left-censored"
        ax.plot([], [], markers[is_right], color=DOTS, markersize=5, markerfacecolor="none", label=name)

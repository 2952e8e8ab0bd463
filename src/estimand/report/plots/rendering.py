"""Render pictures whatever Matplotlib's settings are, without changing them: they belong to the whole process."""

import functools
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from matplotlib.axes import Axes
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.text import Text

from estimand.report.plots.fonts import add_fallbacks

P = ParamSpec("P")
T = TypeVar("T")

_POINTS_PER_INCH = 72
_PIXELS_PER_INCH = 150
# An id of Matplotlib's own, where it is declared or used: a word for its kind, then ten random digits.
_RANDOM_ID = re.compile(r'(?:(?<= id=")|(?<=href="#)|(?<="url\(#)|(?<=: url\(#))[A-Za-z]\w*[0-9a-f]{10}\b')
# The filters of warnings are the process's too, and overlapping changes to them would not be undone.
_silencing = threading.Lock()


def _axes_among(values: Iterable[Any]) -> Iterator[Axes]:
    for value in values:
        if isinstance(value, Axes):
            yield value
        elif isinstance(value, list | tuple) or getattr(value, "dtype", None) == "O":
            yield from _axes_among(value)


def _texts_around(axes: Iterable[Axes]) -> set[Text]:
    return {text for figure in {ax.figure for ax in axes} for text in figure.findobj(Text)}


def with_legible_text(draw: Callable[P, T]) -> Callable[P, T]:
    """In fonts that have its letters, and without LaTeX, which may be absent and would misread a `%` or a name.

    The caller's own text is left as it is.
    """

    @functools.wraps(draw)
    def plainly(*arguments: P.args, **options: P.kwargs) -> T:
        given = list(_axes_among([*arguments, *options.values()]))
        blank = {text for ax in given for text in ax.findobj(Text) if not text.get_text()}
        theirs = {text: text.get_text() for text in _texts_around(given) - blank}
        drawn = draw(*arguments, **options)
        ours = [text for text in _texts_around(_axes_among([drawn])) if theirs.get(text) != text.get_text()]
        for text in ours:
            text.set_usetex(False)
        add_fallbacks(ours)
        return drawn

    return plainly


class _TextRenderer(RendererSVG):
    """Leaves text for the browser to set, which has every script's letters."""

    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, ismath: Any = False, mtext: Any = None
    ) -> None:
        self._draw_text_as_text(gc, x, y, s, prop, angle, ismath, mtext)


def as_svg(figure: Figure) -> str:
    """The same figure always gives the same text. It is of no further use afterwards."""
    for text in (texts := figure.findobj(Text)):
        text.set_usetex(False)
    add_fallbacks(texts)  # so that the layout leaves the room that the letters take
    FigureCanvasSVG(figure)
    figure.set_dpi(_POINTS_PER_INCH)
    (width, height), written = figure.get_size_inches(), io.StringIO()
    anonymous = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    vectors = _TextRenderer(*figure.bbox.size, written, image_dpi=_PIXELS_PER_INCH, metadata=anonymous)
    with _silencing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.draw(MixedModeRenderer(figure, width, height, _PIXELS_PER_INCH, vectors))  # type: ignore[arg-type]
    vectors.finalize()
    numbers: dict[str, int] = {}
    return _RANDOM_ID.sub(lambda found: f"id{numbers.setdefault(found[0], len(numbers))}", written.getvalue())

"""A result as one HTML page that needs no other file, script or connection."""

import base64
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import resources
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from estimand.errors import DataError, NotSavedError
from estimand.report.files import PathLike, write_atomically
from estimand.report.findings import Findings, findings, opening
from estimand.report.lives import is_life_data
from estimand.report.plots import pictures
from estimand.report.plots.bands import LEVEL
from estimand.report.plots.rendering import as_svg
from estimand.report.text import as_html, printable
from estimand.results.ranking import Ranking
from estimand.results.result import Estimate, Heading, Part, Result, Table, parts_of
from estimand.results.shown_level import showing_level
from estimand.tasks.groups.plain import key_text
from estimand.tasks.processes import map_in_processes

_SIZE = (5.4, 3.9)
# A layer with more marks than this is stored as pixels.
_MOST_MARKS = 1500
_MOST_PARAMETERS = 4
# Of a table: those beside its keys, and the keys.
_MOST_COLUMNS, _MOST_KEYS = 7, 3
# Of the groups. A picture takes a tenth of a second, and some tens of kilobytes.
_MOST_SECTIONS, _MOST_PICTURED = 60, 30

# A summary points to attributes, which a reader of the page cannot look up.
_POINTERS = re.compile(r" \(`\w+` says why\)|; see `\w+`")

_CAPTIONS = {
    "density": "Curves show where a model expects the values to fall.",
    "clock": "The further out, the more values fall at that point of the cycle.",
    "cdf": "The share of values at or below each level.",
    "qq": "If the model is right, the points follow the line and nearly all stay in the band.",
    "probability": "If the model is right, the points follow its line. The band shows how sure the line is.",
    "hazard": "The rate of failure among those that have lasted so long. If it rises, they wear out.",
    "curve": "The data, with what the model expects of it.",
    "tails": "How rare the extremes are. Points above the curve are commoner than the model expects.",
    "scores": "Shorter is better. A model more than 7 behind has little support.",
    "ellipses": "Each ellipse holds the share of rows that it is marked with.",
    "residuals": "If the model is right, the points scatter evenly about zero.",
    "coefficients": "A term whose line crosses zero has no clear link with the response.",
    "leverage": "Rows far to the right and far from zero pull hardest on the fit.",
    "variogram": "How unlike two sites are, against the distance between them.",
    "loo": "Each observation against its prediction from all the others.",
    "posterior": "What was believed before the data, and after it.",
    "check": "If the model is right, the data looks like any one of the replicates.",
    "predictive": "Where the next observation is expected.",
}


class Picture(NamedTuple):
    svg: str  # in base64
    description: str
    caption: str


class Section(NamedTuple):
    name: str
    headline: str
    tone: str
    words: str  # in HTML
    pictures: list[Picture]


def _drawings(result: Any) -> Iterator[tuple[str | None, Callable[..., Any]]]:
    first = next(iter(result.values()), None) if isinstance(result, Mapping) else result
    is_life = is_life_data(getattr(first, "best", first))
    is_alone = isinstance(result, Ranking) and len(result) == 1 and getattr(result.best, "ranking", None) is None
    leading = ("probability", "curve") if is_life else ("curve",)
    for kind, draw in sorted(pictures(result).items(), key=lambda own: (*leading, own[0]).index(own[0])):
        if names := getattr(draw, "parameters", None):
            yield from ((kind, partial(draw, parameter=name)) for name in names[:_MOST_PARAMETERS])
        elif kind not in ("profile", *["scores"] * is_alone) and getattr(draw, "in_report", True):
            yield kind, draw


def _picture(kind: str | None, draw: Callable[..., Any]) -> Picture:
    figure = Figure(_SIZE, layout="constrained")
    draw(ax=(ax := figure.add_subplot()))
    layer: Any
    for layer in ax.collections:
        if max(np.shape(layer.get_offsets())[0], np.size(layer.get_array())) > _MOST_MARKS:
            layer.set_rasterized(True)
    for text in figure.findobj(Text):
        text.set_text("\n".join(map(printable, text.get_text().split("\n"))))  # XML cannot hold control characters
    description = ax.get_title() or f"{ax.get_ylabel()} against {ax.get_xlabel()}"
    return Picture(base64.b64encode(as_svg(figure).encode()).decode(), description, _CAPTIONS.get(kind or "", ""))


def _pictures(result: Any, options: dict[str, Any]) -> Iterator[Picture]:
    for kind, draw in _drawings(result):
        taken = {name: options[name] for name in inspect.signature(draw).parameters if name in options}
        with suppress(NotSavedError, DataError):  # this result's data does not allow the picture
            yield _picture(kind, partial(draw, **taken))


def _narrowed(table: Table) -> Iterator[Table]:
    """Paper cannot scroll, so a wide table goes on below, with the columns that tell its rows apart again."""
    if len(table.columns) <= 1 + _MOST_COLUMNS:
        yield table
        return
    distinct = (n for n in range(1, _MOST_KEYS + 1) if len({repr(row[:n]) for row in table.rows}) == len(table.rows))
    others = np.arange(n_keys := next(distinct, 1), len(table.columns))
    for places in np.array_split(others, max(math.ceil(len(others) / _MOST_COLUMNS), 1)):
        columns, *rows = ([row[place] for place in (*range(n_keys), *places)] for row in (table.columns, *table.rows))
        yield Table(columns, rows)


def _reworded(part: Part, reword: Callable[[str], str]) -> Part:
    """Of a table only the reasons, since its other cells may be users' labels."""
    if isinstance(part, Table) and part.columns[-1] == "reason":
        return Table(part.columns, [[*row[:-1], reword(str(row[-1]))] for row in part.rows])
    return reword(_POINTERS.sub("", part)) if isinstance(part, str) else part


def _as_html(items: Iterable[Part | Result], reword: Callable[[str], str], heading: str = "h2") -> str:
    parts = [part for item in items for part in (parts_of(item) if isinstance(item, Result) else [item])]
    parts = [own for part in parts for own in (_narrowed(part) if isinstance(part, Table) else [part])]
    return as_html([_reworded(part, reword) for part in parts], heading)


def _sections(
    groups: Any, added: Mapping[Any, Any], level: float, reword: Callable[[str], str], options: dict[str, Any]
) -> list[Section]:
    def section(place: int) -> Section:
        own, answers = groups[keys[place]], added.get(keys[place], ())
        found = _led_by(opening(own, level), answers)
        words = _as_html([*found.parts, *answers, getattr(own, "best", own)], reword, "h4")
        drawn = list(islice(_pictures(own, options), int(place < _MOST_PICTURED)))
        return Section(printable(key_text(keys[place])), printable(found.headline), found.tone, words, drawn)

    keys = list(islice(groups, _MOST_SECTIONS))
    if keys and isinstance(groups[keys[0]], Estimate):  # its row in the table says it all
        return []
    return map_in_processes(section, range(len(keys)), "sections")


def _led_by(found: Findings, parts: Iterable[Any]) -> Findings:
    """An answer with a headline of its own is what the reader came for. That a model fits is then no good news."""
    if len(headlines := [part.headline for part in parts if hasattr(part, "headline")]) != 1:
        return found
    tone = "plain" if found.tone == "good" else found.tone
    return found._replace(headline=headlines[0], parts=[f"{found.headline}.", *found.parts], tone=tone)


def _caps(n_groups: int) -> str:
    caps = [(_MOST_SECTIONS, "a section"), (_MOST_PICTURED, "a picture")]
    return " ".join(f"The first {most} of {n_groups:,} have {what}." for most, what in caps if n_groups > most)


def write_report(
    result: Any,
    path: PathLike,
    title: str | None = None,
    parts: Any = (),
    level: float = LEVEL,
    *,
    file_notes: Sequence[str] = (),
    reword: Callable[[str], str] = str,
    **options: Any,
) -> None:
    """See `Result.report`. The command adds how it read its file, and rewords rows as that file's lines."""
    by_group, parts = (parts, ()) if isinstance(parts, Mapping) else ({}, list(parts))
    options |= {"level": level} if level != LEVEL else {}  # pictures have their own defaults, such as no band
    with np.errstate(all="ignore"), showing_level(level):
        found, drawn = _led_by(findings(result, level), parts), list(_pictures(result, options))
        sections = _sections(result, by_group, level, reword, options) if isinstance(result, Mapping) else []
    reading: list[Part] = [Heading("How the file was read"), *file_notes] if file_notes else []
    source = resources.files("estimand.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    page = template.render(
        title=title and printable(title),
        headline=printable(found.headline),
        tone=found.tone,
        verdict=_as_html(found.parts, reword),
        answers=_as_html(parts, reword),
        details=_as_html(found.details or [], reword) + as_html(reading),
        pictures=drawn,
        sections=sections,
        caps=sections and _caps(len(result)),
    )
    write_atomically(path, page + "\n")

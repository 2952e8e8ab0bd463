"""A distribution as another tool writes it: its parameters in that tool's convention, and code that draws from it."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.report.export.code import NoEquivalentError
from estimand.report.export.natives import kind_of, native_of
from estimand.report.export.recipes import RECIPES
from estimand.report.export.tables import interpolated
from estimand.report.export.tools import TOOLS, Tool
from estimand.report.export.writer import Writer

_WIDTH = 110


@dataclass(frozen=True, repr=False)
class Export:
    """A distribution in another tool. Printed, it is ready to paste.

    Attributes:
        tool: "scipy", "numpy", "r" or "excel".
        function: The tool's own function for this family, or None if it has none.
        params: That function's arguments, under the tool's names.
        code: A script that leaves `n` draws in `x` or, for Excel, the formula of one draw.
        exact: False if the code draws from a table of quantiles.
        notes: What the tool lacks, and how the code makes up for it.
    """

    tool: str
    function: str | None
    params: dict[str, Any]
    code: str
    exact: bool
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        mark = TOOLS[self.tool].comment
        notes = (textwrap.fill(note, _WIDTH, initial_indent=mark, subsequent_indent=mark) for note in self.notes)
        return "\n".join([*notes, self.code])


def tool_named(name: str) -> Tool:
    if (tool := TOOLS.get(str(name).lower())) is None:
        raise ValueError(f"a distribution is exported to {', '.join(TOOLS)}, not {name!r}")
    return tool


def _exactly(dist: Distribution, tool: Tool) -> Export:
    writer, family = Writer(tool, RECIPES), kind_of(dist).__name__.removeprefix("Joint")
    code, native = writer.script(writer.of(dist)), native_of(dist, tool)
    if native is None:
        lead = f"{tool.title} has no one function that draws this {family}, so it is built from others."
        return Export(tool.name, None, {}, code, True, (lead, *writer.notes))
    listed = [f"{name} = {tool.literal(value)}" for name, value in native.params.items() if not np.ndim(value)]
    lead = f"{family} is {tool.title}'s {native.function}{' with ' * bool(listed)}{', '.join(listed)}{native.change}."
    return Export(tool.name, native.function, native.params, code, True, (lead, *writer.notes))


def _approximately(dist: Family, tool: Tool, lack: str) -> Export:
    writer = Writer(tool, RECIPES)
    draw, error = interpolated(dist, writer)
    code = writer.script(draw)
    lead = f"{lack}. This draws from a table of quantiles instead, whose probabilities are right to {error:.1g}."
    return Export(tool.name, None, {}, code, False, (lead, *writer.notes))


def export(dist: Distribution, name: str) -> Export:
    tool = tool_named(name)
    dist.require_complete()
    if isinstance(dist, Family):
        dist.require_determined("an export")
        if dist.batch_shape:
            raise ValueError("only one distribution can be exported, and this one's parameters differ from row to row")
    try:
        return _exactly(dist, tool)
    except NoEquivalentError as error:
        lack = str(error)
    if isinstance(dist, Family):
        try:
            return _approximately(dist, tool, lack)
        except NoEquivalentError as error:
            lack = f"{lack}, and {error}"
    raise ValueError(f"{lack}; draw the values with sample, and read them into {tool.title}")

"""What was found about how groups differ."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from estimand.results.result import Estimate, Heading, Part, Table, Test, count
from estimand.tasks.groups.plain import key_text

SIGNIFICANCE = 0.05


class Contrast(NamedTuple):
    """The "difference" or "ratio" of a quantity between the group of `key` and that of `versus`."""

    key: Any
    versus: Any
    quantity: str
    kind: str
    estimate: Estimate


def estimates_table(heads: list[str], rows: list[tuple[list[Any], Any]]) -> Table:
    """Each row is its labels and an `Estimate` or a bare number. An end that a one-sided bound lacks is left out."""
    ends = [end_names(own) for _, own in rows]
    names = sorted({name for own in ends for name in own}, key=lambda name: name.endswith("high"))
    cells = [
        [*labels, getattr(own, "value", own), *map(its.get, names)]
        for (labels, own), its in zip(rows, ends, strict=True)
    ]
    return Table([*heads, "estimate", *names], cells)


def end_names(estimate: Any) -> dict[str, float]:
    """Its ends, under names such as "95% low"."""
    if not isinstance(estimate, Estimate):
        return {}
    ends = {"lower": ["low"], "upper": ["high"]}.get(estimate.side or "", ["low", "high"])
    bound = " one-sided" * bool(estimate.side)
    return {f"{100 * estimate.level:g}%{bound} {end}": getattr(estimate, end) for end in ends}


class GroupComparison(NamedTuple):
    """`test` is of one distribution for all the groups, and `parameters` of one value of each."""

    test: Test | None
    parameters: Mapping[str, Test]
    contrasts: list[Contrast]
    # What could not be tested or estimated, and why.
    notes: list[str]

    @property
    def differ(self) -> bool | None:
        return None if self.test is None else bool(self.test.pvalue < SIGNIFICANCE)

    @property
    def finding(self) -> str | None:
        return {True: "The groups differ", False: "The groups are not clearly different", None: None}[self.differ]

    def parts(self, most: int, subject: str | None = None) -> list[Part]:
        """`subject` is the column, where there are several."""
        parts: list[Part] = [Heading((self.finding or "The groups compared") + (f" in {subject}" if subject else ""))]
        if test := self.test:
            parts += [f"{test.name}: p-value {test.pvalue:.3g} ({test.method}).", *test.notes]
        if self.parameters:
            rows = [
                [name, "differs" if own.pvalue < SIGNIFICANCE else "could be shared", f"{own.pvalue:.3g}", own.method]
                for name, own in self.parameters.items()
            ]
            parts.append(Table(["parameter", "finding", "p-value", "method"], rows))
        labelled = [
            ([key_text(own.key), key_text(own.versus), own.quantity, own.kind], own.estimate) for own in self.contrasts
        ]
        if labelled:
            parts.append(estimates_table(["group", "versus", "of", ""], labelled[:most]))
            parts += [f"{count(len(labelled) - most)} more are not shown."] * (len(labelled) > most)
            parts.append("Each interval holds by itself, with no allowance for making several comparisons.")
        return [*parts, *self.notes]

"""`each`: the same call for every column of a table."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from estimand.data.columns import name_of
from estimand.data.named_columns import named_columns
from estimand.errors import DataError
from estimand.tasks.groups.each import EachColumn, each_column
from estimand.tasks.groups.usable import why_not_a_sample


def _called(call: Callable[..., Any], arguments: list[Any], options: dict[str, Any]) -> Any:
    """With a copy of any generator of random numbers, so that no column's result depends on another's."""
    return call(*arguments, **options | ({"seed": copy.deepcopy(options["seed"])} if "seed" in options else {}))


def each(
    call: Callable[..., Any], *arguments: Any, columns: Iterable[Hashable] | None = None, **options: Any
) -> EachColumn[Any]:
    """Make one call for each column of a table: `es.each(es.select, frame)`, or `es.each(es.fit, es.Gamma(), frame)`.

    The result is like that of `by=`, with the columns' names as keys. On Linux, long work is shared among processes.

    Args:
        call: `es.select`, `es.fit` or `es.posterior`, or a function of your own that returns what they do.
        *arguments: Those of `call`, of which the last is the table: a frame, an array, or a dict of any lengths.
        columns: Those to use. By default, all but labels, dates, flags, identifiers and constants, for which
            `left_out` gives the reason.
        **options: For `call`. `weights` and `by` may name a column, which is then not fitted.
    """
    if not (callable(call) and arguments):
        raise TypeError("each takes a call and then its arguments, as in es.each(es.select, frame)")
    *before, table = arguments
    named, roles = dict(table) if isinstance(table, Mapping) else named_columns(table)[0], dict[Any, str]()

    def column(name: Hashable) -> Any:
        if name not in named:
            raise DataError(f"there is no column {name!r}; the columns are {', '.join(map(str, named)):.200}")
        return named[name]

    for option in options.keys() & {"weights", "by"}:
        if isinstance(name := options[option], str):
            options[option] = {name: column(name)} if option == "by" else column(name)
        roles[name if isinstance(name, str) else name_of(name)] = f"is used for {option}"
    left_out = {}
    if columns is None:
        left_out = {name: why for name, own in named.items() if (why := roles.get(name) or why_not_a_sample(name, own))}
        columns = [name for name in named if name not in left_out]
    chosen = [columns] if isinstance(columns, str) else columns
    # A result is computed on first use, by when the caller's arrays may have changed.
    own = copy.deepcopy(options)
    tasks = {name: partial(_called, call, [*before, copy.deepcopy(column(name))], own) for name in chosen}
    return each_column(tasks, left_out)

"""What the command asks about how groups differ."""

from operator import attrgetter
from typing import Any

import estimand as es
from estimand.cli.inputs import Observations
from estimand.cli.questions import Questions, distribution_of
from estimand.data.files.cells import name_key
from estimand.data.files.options import listed
from estimand.families.family import Family
from estimand.tasks.comparison.contrasts import Versus, compared
from estimand.tasks.comparison.groups import GroupedRows
from estimand.tasks.groups.plain import key_text

# With more groups than this the test can take far longer than the fits, so it waits to be asked for.
_MOST_UNASKED = 50


def _baselines(groups: Any, text: str) -> tuple[dict[Any, Any], list[Any]]:
    """Each other group's baseline. If `text` gives only the first keys, the rest are strata, which are returned too."""
    names, keys = list(groups.key_columns), list(zip(*groups.key_columns.values(), strict=True))
    for length in range(len(names), 0, -1):
        typed = {key[:length]: ",".join(map(str, key[:length])) for key in keys}
        found = [key for key, own in typed.items() if text in (own, key_text(key))]
        found = found or [key for key, own in typed.items() if name_key(own) == name_key(text)]
        if len(found) == 1:
            pairs = {key: found[0] + key[length:] for key in keys if key[:length] != found[0]}
            return pairs if names[1:] else {key[0]: base[0] for key, base in pairs.items()}, names[length:]
    raise ValueError(f"--versus takes a group, such as {listed(typed.values())}; not {text!r}")


def _quantities(groups: Any, seen: Observations, questions: Questions) -> dict[str, Any]:
    """Those that were asked for, or else the middle. Censoring hides the tail that a mean depends on."""
    dist = distribution_of(first := next(iter(groups.values())))
    if not isinstance(dist, Family) or (dist.circular and not questions.between):
        raise ValueError("--versus compares one column of numbers; on a circle, give the range to compare in --between")
    usual = ["median"] if isinstance(seen.data, es.Censored) else ["mean"] if dist.support.whole else ["mean", "median"]
    asked = {name: own.function for name, own in questions.asked_of(first, dist).items()}
    return asked or {name: attrgetter(name) for name in usual}


def with_comparison(
    groups: Any, seen: Observations, model: Any = None, versus: str | None = None, questions: Any = None
) -> Any:
    """`model` is the one that was named, if any."""
    if not len(groups) or not (versus or 1 < len(groups.all_keys) <= _MOST_UNASKED):
        return groups
    baselines, strata = _baselines(groups, versus) if versus else ({}, [])
    options = dict(seen.options)
    rows = GroupedRows.of(seen.data, options.pop("by"), options, model, strata)
    asked = Versus(baselines, _quantities(groups, seen, questions), questions.options) if versus else None
    groups.comparison = compared(groups, rows, asked)
    return groups

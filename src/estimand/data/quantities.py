"""Names of columns that also say what kind of quantity they hold. Results carry them as their `column`."""

import re

from estimand.data.spellings import name_key

UNITS_OF_LIFE = ("seconds", "minutes", "hours", "days", "weeks", "months", "years", "cycles", "km", "miles")
_OF_LIFE = {*UNITS_OF_LIFE, "hrs", "t", "time", "times", "life", "lifetime", "age", "duration", "survival", "ttf"}


class Lives(str):
    """Times to failure, as a status or an end date shows, even if every unit has failed."""


class LabReadings(str):
    """Measurements, of which one written as >100 is beyond an instrument's range, and has not survived."""


def with_limits(name: str) -> str:
    """The name of a column whose own cells say which are censored. Only the name can tell that they are lives."""
    return LabReadings(name) if _OF_LIFE.isdisjoint(re.findall(r"\w+", name_key(name))) else name


def as_response(code: str) -> str:
    """The left of a formula, as a name."""
    return Lives(code) if "Censored.right(" in code else code if "Censored" in code else with_limits(code)

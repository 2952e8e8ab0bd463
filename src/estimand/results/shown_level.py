"""The level of the intervals that a result shows unasked, as in its summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

USUAL_LEVEL = 0.95
# Summaries nest, as a group's does in a ranking's in a page's, and only their tables have any use for the level.
_level = ContextVar("level", default=USUAL_LEVEL)


def shown_level() -> float:
    return _level.get()


@contextmanager
def showing_level(level: float) -> Iterator[None]:
    token = _level.set(level)
    try:
        yield
    finally:
        _level.reset(token)


def level_words(level: float | None = None) -> str:
    return f"{100 * (level or shown_level()):g}%"


def end_headings(level: float | None = None) -> list[str]:
    return [f"{level_words(level)} low", f"{level_words(level)} high"]

"""What a column holds."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import pyarrow as pa

from estimand.data.files import cells

# The cells of durations look like those of a clock, so only reading the column tells them apart.
Kind = Literal["numbers", "clock", "durations", "flags", "dates", "labels", "empty"]

_FIRST_CELLS = 200
_SAMPLED_TEXTS = 200
# A laboratory has a few words for a value that it could not give.
_MOST_CODE_WORDS = 3
# Fewer than this, such as pH 6.5 and pH 7.4, may be the levels of a factor.
_FEWEST_MEASUREMENTS = 10


def _is_numeric(text: str) -> bool:
    return cells.is_number(text) or cells.is_quantity(text)


_TESTS: dict[Kind, Callable[[str], object]] = {
    "dates": cells.is_date,
    "clock": lambda text: re.match(r"-?\d+:\d\d", text) or cells.elapsed_hours(text) is not None,
    "numbers": _is_numeric,
}


def _are_measurements(texts: list[str]) -> bool:
    """From the distinct texts, so that it does not matter how often a word such as ND comes."""
    has_numbers = any(map(cells.is_number, texts))
    words = [text for text in texts if not (_is_numeric(text) or (has_numbers and cells.is_limit(text)))]
    measured = list(filter(cells.has_measurement, texts))
    if 2 * len(words) < len(texts) or (len(words) <= _MOST_CODE_WORDS and any(map(cells.is_number, measured))):
        return True
    return len(measured) >= max(_FEWEST_MEASUREMENTS, len(texts) / 2)


def column_kind(chunks: Iterator[pa.Array], is_missing: Callable[[str], bool]) -> Kind:
    """What most of its first cells are. It is labels only if its distinct texts are not measurements either."""
    counts: Counter[str] = Counter()
    first = next(chunks)
    if first.type != pa.string():
        return "numbers" if any(part.null_count < len(part) for part in itertools.chain([first], chunks)) else "empty"
    for chunk in itertools.chain([first[:_FIRST_CELLS], first[_FIRST_CELLS:]], chunks):
        known = len(counts)
        for found in chunk.value_counts()[:_SAMPLED_TEXTS].to_pylist():
            if not is_missing(text := cells.tidy(found["values"] or "")):
                counts[text] += found["counts"]
        if counts and not known:
            for kind, test in _TESTS.items():
                if 2 * sum(count for text, count in counts.items() if test(text)) >= counts.total():
                    return kind
        if len(counts) >= _SAMPLED_TEXTS:
            break
    if not counts:
        return "empty"
    if all(text.lower() in cells.FLAGS or text in ("0", "1") for text in counts):
        return "flags"
    return "numbers" if _are_measurements(list(counts)) else "labels"

"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal

from estimand.data.spellings import NO_CATEGORY as NO_CATEGORY
from estimand.data.spellings import NO_LABEL as NO_LABEL
from estimand.data.spellings import NON_DETECT as NON_DETECT
from estimand.data.spellings import UNDETECTED
from estimand.data.spellings import name_key as name_key

NO_NUMBER = NO_CATEGORY | {"none", "nil"}
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

# How a comment line starts. Without the space, #10 would be lost, and it is a name.
COMMENT = r" *(?:#+[ \r\n]|##[A-Za-z]|```)"
# As Python writes it, so that the number gives the text back.
WHOLE_NUMBER = r"^(?:0|-?[1-9][0-9]*)$"
# Keys that are no code with leading zeros, and so may be taken for their values.
PLAIN_KEY = r"(?i)^(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|true|false)$"
# Thousands, or three decimal places.
EITHER_MARK = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"

_SIGNS = "$€£¥₹₩₽₪₺₫₱₴₦฿¢%"
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\u200b": None, "\ufeff": None})
_UNSEEN = str.maketrans("\xa0\u202f", "  ", "\u200b\ufeff")
_SIGN = re.compile(rf"\s*([{_SIGNS}])\s*")
_NEGATIVE = re.compile(r"\(([\d.,' ]+)\)|([\d.,' ]+)-")
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(?:(?=[{decimal}]?\d)(?:\d*|[1-9]\d{{0,2}}"
        rf"(?:(?:[{group}]\d\d)*|(?:[{group} ']\d{{3}})*)[{group} ']\d{{3}})"
        rf"(?:[{decimal}]\d*)?(?:e[-+]?\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for decimal, group in (".,", ",.")
}
_BARE = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_CLOCK = re.compile(r"(\d\d?)(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?|(?= ?[ap]))(?: ?([ap])\.?m\.?)?", re.IGNORECASE)
# Python and pandas put whole days first.
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d(?:[.,]\d+)?|[0-5]\d:[0-5]\d(?:[.,]\d+)?)")
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4})(?:[ T]+|$)"
)
_ZONE = re.compile(r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")
_QUANTITY = re.compile(r"[<>~≤≥=]* ?[-+]?[.,]?\d[\d.,' ]*\D{0,12}")
# Such as 0.4 mg/m3 or R$13. A letter against the digits makes a code, as in E11.9.
_MEASUREMENT = re.compile(
    r"(?:\D{0,4}[^\dA-Za-z])?\d[\d,' ]*[.,]\d+(?![-.,/:]?\d).{0,24}"
    rf"|(?:[A-Z]{{1,3}}[{_SIGNS}]|USD|EUR|GBP|JPY|CNY|CHF|INR|CAD|AUD|kr\.?|Rs\.?) ?\d[\d,' ]*"
)
_LIMIT = re.compile(
    rf"(?:(?:{UNDETECTED}) ?\(?)?(<=|=<|>=|=>|[<>≤≥≦≧⩽⩾]) ?([^()]+?)\)?(?: ?U)?|([\d.,' ]+)\+", re.IGNORECASE
)
# A count under 5 is at most 4. So a limit that is excluded moves by this much of its last digit: more than a value
# may be off its step, and too little to matter to a measurement.
_EXCLUDED = 2e-6
TOTAL = (
    r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|suma|somme|gesamt(?:summe)?|итого|всего|[合总總小][计計]|합계"
)
_STATISTIC = re.compile(
    r"mean|average|avg|median|count|minimum|maximum|variance|std?\.? ?dev|standard deviation|"
    r"mittelwert|moyenne|平均值?",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Without stray spaces, full-width digits or typographic signs."""
    if not text.isascii():
        # Superscripts stay, so that 10² never becomes 102.
        plain = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
        text = "".join(plain).translate(_PLAIN)
    return text.strip()


def label(text: str) -> str:
    """Without differences that cannot be seen. U+FFFD stands for the null bytes that pad some cells."""
    return unicodedata.normalize("NFC", text.translate(_UNSEEN).rstrip("\0\ufffd").strip())


def sign(text: str) -> str:
    """A number's currency or percent sign, if it has one."""
    found = _SIGN.search(text)
    return found[1] if found else ""


def number(text: str, decimal: str) -> float | None:
    text = _SIGN.sub("", text, count=1) if text[:2].strip("-+(")[:1] in _SIGNS or text[-1:] in _SIGNS else text
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2]).strip()
    return float(text.translate(_BARE[decimal])) if _NUMBER[decimal].fullmatch(text) else None


def typed_number(text: str, decimal: str = ".") -> float | None:
    """One that stands alone, and so has whichever decimal mark it shows."""
    return number(text, decimal_mark(text) or decimal)


def without_limit(text: str) -> str:
    """The number in such as <0.5 or 100+. Any other text stays as it is."""
    return (found[2] or found[3]).strip() if (found := _LIMIT.fullmatch(text)) else text


def limit_ends(text: str, decimal: str) -> tuple[float, float] | None:
    """The least and the most that a value can be, if it is written as a limit."""
    value = number(without_limit(text), decimal) if (found := _LIMIT.fullmatch(text)) else None
    if not found or value is None or not math.isfinite(value):
        return None
    last_digit = 10.0 ** min(int(Decimal(repr(value)).normalize().as_tuple().exponent), 0)
    gap = _EXCLUDED * last_digit * (found[1] in ("<", ">"))
    return (-math.inf, value - gap) if set(found[1] or "") & set("<≤≦⩽") else (value + gap, math.inf)


def is_undetected(text: str) -> bool:
    """Whether it says that a value is under a limit, without saying what the limit is."""
    return re.fullmatch(UNDETECTED, text, re.IGNORECASE) is not None


def decimal_mark(text: str) -> str | None:
    """The decimal mark with which alone the text is a number."""
    marks = [mark for mark in ".," if number(without_limit(text), mark) is not None]
    return marks[0] if len(marks) == 1 else None


def hour(text: str, dated: bool = False) -> float | None:
    """A time of day, in hours. If `dated`, it may follow a date."""
    if dated and (date := _DATE.match(text)):
        text = _ZONE.sub("", text[date.end() :])
    if not (clock := _CLOCK.fullmatch(text)):
        return None
    hours, fraction = int(clock[1]), int(clock[2] or 0) / 60 + float((clock[3] or "0").replace(",", ".")) / 3600
    if clock[4]:
        return hours % 12 + 12 * (clock[4] in "pP") + fraction if hours <= 12 else None
    return (hours + fraction) % 24 if hours + fraction <= 24 else None


def elapsed_hours(text: str) -> float | None:
    """A duration, or else the time since midnight."""
    if not (found := _DURATION.fullmatch(text)):
        return hour(text)
    parts = enumerate([found[3], *found[4].replace(",", ".").split(":")])
    return 24 * int(found[1] or 0) + (-1 if found[2] else 1) * sum(float(part) / 60**place for place, part in parts)


def duration(ticks: int, digits: int) -> str:
    """As hours:minutes:seconds, from a count of units of 10^-digits seconds."""
    seconds, fraction = divmod(abs(ticks), 10**digits)
    places = f".{fraction:0{digits}}".rstrip("0").rstrip(".")
    return f"{'-' * (ticks < 0)}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{places}"


def is_date(text: str) -> bool:
    return _DATE.match(text) is not None


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def are_distinct_numbers(texts: Collection[str]) -> bool:
    """Whether as numbers they would all stay apart, as 1.1 and 1.10 would not."""
    if not all(map(is_number, texts)):
        return False
    values = {int(text) if re.match(WHOLE_NUMBER, text) else typed_number(text) for text in texts}
    return len(values) == len(texts)


def is_value(text: str) -> bool:
    """Whether the text could not be a column's name."""
    return is_number(text) or elapsed_hours(text) is not None or is_date(text) or text.lower() in FLAGS


def is_quantity(text: str) -> bool:
    """A number with something beside it, such as 12 kg or <0.5."""
    return bool(_QUANTITY.fullmatch(without_limit(text))) and not re.search(r"\d(?:st|nd|rd|th)$", text)


def has_measurement(text: str) -> bool:
    """Whether the text is a number with a fraction, whatever little stands around it."""
    return _MEASUREMENT.fullmatch(text) is not None


def is_limit(text: str) -> bool:
    return re.fullmatch(NON_DETECT, text, re.IGNORECASE) is not None


def is_total(text: str) -> bool:
    return re.fullmatch(TOTAL, text.rstrip(": "), re.IGNORECASE) is not None


def is_statistic(text: str) -> bool:
    return _STATISTIC.fullmatch(text.rstrip(": ")) is not None

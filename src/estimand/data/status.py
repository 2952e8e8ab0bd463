"""What a column of status codes, such as F and S or dead and alive, says of each value."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from estimand.data.spellings import NO_CATEGORY, name_key

# True and false say nothing until it is known what they are true of.
Meaning = Literal["exact", "censored", "true", "false"]

BLANK = "blank"
_FLAGS: dict[Meaning, str] = {"true": "true, t, yes, y, 1", "false": "false, no, n, 0"}
_EITHER_SIDE: dict[Meaning, str] = {"exact": "exact, observed, uncensored, =", "censored": "censored, censoring"}
_OF_LIVES: dict[Meaning, str] = {
    "exact": "fail, failed, failure, broken, dead, death, died, deceased, event, complete",
    "censored": "suspended, suspension, susp, alive, living, survived, survivor, running, still running, working, "
    "in service, unfailed, not failed, no failure, no event, runout, run out, right censored, >, +",
}
_OF_READINGS: dict[Meaning, str] = {
    "exact": "detect, detected",
    "censored": "nd, not detected, non detect, nondetect, undetected, bdl, <lod, <loq, left censored, <",
}
# A letter takes its meaning from the codes beside it: F may be failed or false, and C censored or complete.
_PAIRED_LETTERS = {"f": "sc", "e": "c", "d": "ac"}


def code_of(cell: Any) -> str:
    """The same for every spelling of a code."""
    text = name_key("" if cell is None or cell != cell else str(cell))
    if text in NO_CATEGORY:
        return BLANK
    return f"{float(text):g}" if text.replace(".", "", 1).isdecimal() else text.replace("-", " ").strip()


def _words(is_left: bool) -> dict[str, Meaning]:
    lists = (_FLAGS, _EITHER_SIDE, _OF_READINGS if is_left else _OF_LIVES)
    return {word: meaning for own in lists for meaning, words in own.items() for word in words.split(", ")}


def meanings(codes: Iterable[str], is_left: bool = False) -> dict[str, Meaning]:
    """Of those codes that leave no doubt, among these others."""
    codes, words = set(codes), _words(is_left)
    found = {code: words[code] for code in codes if code in words}
    said = set(found.values())
    if "true" in said:
        return found | ({"f": "false"} if codes >= {"t", "f"} else {})
    for letter, partners in {} if is_left else _PAIRED_LETTERS.items():
        if letter in codes and (codes & set(partners) or "censored" in said):
            found[letter] = "exact"
        if letter in codes or "exact" in said:
            found |= dict.fromkeys(codes & set(partners), "censored")
    return found


def exactness(codes: Collection[str], is_left: bool = False, true_is_exact: bool = True) -> dict[str, bool]:
    """Whether each code marks an exact value. Those in doubt are left out, as are flags that are mixed with words."""
    found = meanings(codes, is_left)
    has_words = not _EITHER_SIDE.keys().isdisjoint(found.values())
    verdicts = {"exact": True, "censored": False} if has_words else {"true": true_is_exact, "false": not true_is_exact}
    return {code: verdicts[meaning] for code, meaning in found.items() if meaning in verdicts}

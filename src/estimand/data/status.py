"""What a column of status codes, such as F and S or dead and alive, says of each value."""

import re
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
    "exact": "detect, detected, detection",
    "censored": "nd, not detected, non detect, nondetect, undetected, bdl, blq, bql, <lod, <loq, left censored, <",
}
# A letter takes its meaning from the codes beside it: F may be failed or false, and C censored or complete.
_PAIRED_LETTERS = {"f": "sc", "e": "c", "d": "ac"}

# Words that say what a column of flags is true of, though they are no codes. "Censor" is used both ways.
_ONLY_IN_NAMES: dict[bool, dict[str, Meaning]] = {
    False: {"cnsr": "censored"},
    True: {"cnsr": "censored", "below": "censored"},
}
_NEGATIONS = {"not", "no", "non", "never"}


def code_of(cell: Any) -> str:
    """The same for every spelling of a code."""
    text = name_key("" if cell is None or cell != cell else str(cell))
    if text in NO_CATEGORY:
        return BLANK
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        return f"{float(text) + 0:.15g}"
    return text.replace("-", " ").strip()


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


def are_flags(codes: Collection[str], is_left: bool) -> bool:
    return exactness(codes, is_left, True) != exactness(codes, is_left, False)


def is_of_other_side(code: str, is_left: bool) -> bool:
    """Whether it marks a value as censored in the other direction, as < does among lives."""
    return _words(not is_left).get(code) == "censored" and code not in _words(is_left)


def meaning_of_name(name: str, is_left: bool) -> Meaning | None:
    """What true means in a column of flags with a name such as Failed? or is_not_censored, if that leaves no doubt."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.partition("(")[0])
    words, known = re.findall(r"<?[^\W_]+", name_key(spaced)), _words(is_left) | _ONLY_IN_NAMES[is_left]
    said = set[bool]()
    for before, word in zip(["", *words], words, strict=False):
        if (pair := known.get(f"{before} {word}")) in _EITHER_SIDE:
            said.add(pair == "exact")
        elif known.get(word) in _EITHER_SIDE:
            said.add((known[word] == "exact") != (before in _NEGATIONS))
    return None if len(said) != 1 else "exact" if said.pop() else "censored"


def names_non_detects(name: str) -> bool:
    """Whether a column of flags with this name can only be about values under a limit."""
    return meaning_of_name(name, True) is not None and meaning_of_name(name, False) is None

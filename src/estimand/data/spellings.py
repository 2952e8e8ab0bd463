"""The ways to write the same word, and to write nothing."""

import unicodedata

# No label is spelled like these.
NO_LABEL = frozenset({"", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
# Beside 1 and 2, none may well be a level, such as the control among doses.
NO_CATEGORY = NO_LABEL | {"na", "n.a.", "missing", "-", "--", "\u2014", ".", "..", "?"}
# A reading beyond a limit: without the limit, and in any form.
UNDETECTED = r"n\.?/?d\.?|b[dq]l|b?lo[dq]|not detected|non-? ?detect|< ?(?:lod|loq|lloq|m?dl|rl)"
NON_DETECT = rf"[<>≤≥≦≧⩽⩾].*|(?:{UNDETECTED})(?: ?[(<].*)?|trace"


def name_key(text: str) -> str:
    """What two spellings of a name have in common."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())

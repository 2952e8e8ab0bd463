"""Installed fonts for the letters that Matplotlib's own lack, such as those of Chinese, Japanese and Korean."""

import functools
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

# Many fonts have these letters, and each language draws some of them in its own way. The usual fonts of Linux,
# Windows and macOS come first.
_CHINESE = ("Noto Sans CJK SC", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC", "Hiragino Sans GB", "SimHei")
_JAPANESE = ("Noto Sans CJK JP", "Source Han Sans JP", "Yu Gothic", "Meiryo", "Hiragino Sans", "IPAexGothic")
_KOREAN = ("Noto Sans CJK KR", "Source Han Sans KR", "Malgun Gothic", "Apple SD Gothic Neo", "NanumGothic")
_KANA, _HANGUL = range(0x3040, 0x3100), range(0xAC00, 0xD7B0)
# Unicode promises that this is no letter. A font that has it draws a placeholder for everything.
_NO_LETTER = 0xFFFF
_REGULAR_WEIGHT = 400
# Matplotlib's list of fonts is the whole process's.
_registering = threading.Lock()


def _letters_in(path: str, letters: frozenset[str]) -> frozenset[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # it was removed, or is damaged
        return frozenset()
    found = frozenset(letter for letter in letters if font.get_char_index(ord(letter)))
    return frozenset() if font.get_char_index(_NO_LETTER) else found


def _file_of(family: str) -> str | None:
    try:
        return font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
    except ValueError:
        return None


@functools.cache
def _register_new_fonts() -> None:
    """Matplotlib lists the installed fonts only once, so it does not know one that was installed for a picture."""
    known = {entry.fname for entry in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        with suppress(OSError, RuntimeError, ValueError):
            font_manager.fontManager.addfont(path)


def _candidates(letters: frozenset[str]) -> Iterator[Any]:
    codes = list(map(ord, letters))
    own = _KOREAN if any(c in _HANGUL for c in codes) else _JAPANESE if any(c in _KANA for c in codes) else _CHINESE
    usual = [*own, *_CHINESE, *_JAPANESE, *_KOREAN]
    bundled = Path(matplotlib.get_data_path())

    def rank(entry: Any) -> tuple[Any, ...]:
        weight = font_manager.weight_dict.get(entry.weight, entry.weight)
        place = usual.index(entry.name) if entry.name in usual else len(usual)
        return place, entry.style != "normal", abs(int(weight) - _REGULAR_WEIGHT), "Mono" in entry.name, entry.name

    seen = set()
    for entry in sorted(font_manager.fontManager.ttflist, key=rank):
        # Matplotlib's own other fonts are for mathematics, and keep symbols in the places of letters.
        if entry.name not in seen and not Path(entry.fname).is_relative_to(bundled):
            seen.add(entry.name)
            yield entry


def _cover(letters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Families that have the letters between them, and the letters that none has."""
    families = []
    for entry in _candidates(letters):
        if not letters:
            break
        if found := _letters_in(entry.fname, letters):
            families.append(entry.name)
            letters -= found
    return families, letters


@functools.lru_cache(maxsize=256)
def _lacking(families: tuple[str, ...], letters: frozenset[str]) -> frozenset[str]:
    for path in filter(None, map(_file_of, families)):
        letters -= _letters_in(path, letters)
    return letters


def lacking(text: Text) -> frozenset[str]:
    """Its letters that would be drawn as empty boxes."""
    if (words := text.get_text()).isascii():
        return frozenset()
    letters = frozenset(letter for letter in words if letter.isprintable() and not letter.isascii())
    return _lacking(tuple(text.get_fontfamily()), letters)


def add_fallbacks(texts: Iterable[Text]) -> None:
    """Each text keeps its own fonts, and goes to others only for the letters that those lack."""
    if not (needy := {text: letters for text in texts if (letters := lacking(text))}):
        return
    with _registering:
        families, left = _cover(letters := frozenset().union(*needy.values()))
        if left:
            _register_new_fonts()
            families, _ = _cover(letters)
    for text in needy:
        text.set_fontfamily([*text.get_fontfamily(), *families])

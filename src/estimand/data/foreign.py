"""Recognise the classes of optional libraries without importing them."""

import sys


def is_a(value: object, module: str, *classes: str) -> bool:
    """Whether it is an instance of one of a module's classes. If that was never imported, nothing is."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))

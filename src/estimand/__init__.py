"""Which distribution do these samples follow, with which parameters, and how sure is that?"""

import sys as _sys


def _attach() -> None:
    """The public names are listed in __init__.pyi, and each is imported on first use.

    Even the list waits until then, since the command cannot handle Ctrl-C while this module runs.
    """
    import lazy_loader

    lazily = lazy_loader.attach_stub(__name__, __file__)
    globals().update(zip(("__getattr__", "__dir__", "__all__"), lazily, strict=True))


def __getattr__(name: str) -> object:
    _attach()
    return getattr(_sys.modules[__name__], name)


def __dir__() -> list[str]:
    _attach()
    return dir(_sys.modules[__name__])

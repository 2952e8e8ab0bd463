"""Give the API reference the signatures that families declare when their classes are made."""

import inspect
import pkgutil

import griffe

import estimand as es


class Signatures(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_) -> None:
        if not cls.path.startswith("estimand.") or cls.path.startswith(("estimand.interop", "estimand.cli")):
            return
        kind = pkgutil.resolve_name(cls.path)
        if issubclass(kind, es.Distribution):
            declared = inspect.signature(kind).parameters.values()
        elif hasattr(kind, "summary") and not hasattr(kind, "update"):
            declared = []  # users do not build results
        else:
            return
        parameters = (
            griffe.Parameter(
                p.name,
                kind=griffe.ParameterKind[p.kind.name.lower()],
                default=None if p.default is p.empty else repr(p.default),
            )
            for p in declared
        )
        cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))

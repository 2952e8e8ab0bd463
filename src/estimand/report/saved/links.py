"""A link, by its name."""

from typing import Any

from estimand.model.links import Link, link_named
from estimand.report.saved.kinds import Supplied


def state(link: Link, whole: bool) -> dict[str, Any]:
    return {"name": link.name}


def restore(state: dict[str, Any], supplied: Supplied) -> Link:
    return link_named(state["name"])

"""The names under which a mixture reports its components' parameters."""

from typing import Any


def layout_of(model: Any) -> dict[str, tuple[str, list[int] | int]]:
    """For each reported name, the components' own name for it and the component or components that have it."""
    parts, layout = model.components, {}
    for j, part in enumerate(parts):
        for name in part.spelling.constraints:
            alike = all(name in p.spelling.constraints and (name in p.holes) == (name in part.holes) for p in parts)
            layout[name if alike else f"{name}[{j}]"] = (name, list(range(len(parts))) if alike else j)
    return layout

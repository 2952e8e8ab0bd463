"""Hand a posterior's draws to ArviZ, which is optional."""

from collections.abc import Mapping, Sequence
from typing import Any

from estimand.numerics.types import Array


def inference_data(groups: Mapping[str, Mapping[str, Array]], labels: Mapping[str, Sequence[Any]]) -> Any:
    """Each array has the chains and the draws first. `labels` has those of the entries of some vectors."""
    try:
        import arviz
    except ImportError as error:
        raise ImportError("to_arviz needs ArviZ: pip install 'estimand[arviz]'") from error
    coords = {f"{name} entry": list(map(str, own)) for name, own in labels.items()}
    dims = {name: [f"{name} entry"] for name in labels}
    from_dict: Any = arviz.from_dict  # whose arguments changed in version 1
    if int(arviz.__version__.partition(".")[0]) < 1:
        return from_dict(**groups, coords=coords, dims=dims)
    return from_dict(groups, coords=coords, dims=dims)

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """The references factor many small dense matrices, for which BLAS's threads only wait on each other."""
    with threadpool_limits(1, "blas"):
        yield

"""Linear algebra on one thread, so that a result does not depend on the number of cores."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def one_thread() -> Iterator[None]:
    # The limit reaches only libraries that are already loaded, and SciPy brings a BLAS of its own.
    import scipy.linalg  # noqa: F401

    with threadpool_limits(1):
        yield

"""Progress bars for long work. The library is silent unless a caller asks for them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_shown = ContextVar("progress_shown", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Within this block, work that lasts more than a second draws a bar on standard error."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], task: str, total: int | None = None) -> Iterable[Item]:
    if not _shown.get():
        return items
    return tqdm(
        items,
        desc=task,
        total=total,
        delay=1,
        leave=False,
        miniters=1,
        mininterval=0.2 if sys.stderr.isatty() else 2,  # a CI log keeps every redraw
        bar_format="{desc} {percentage:3.0f}% |{bar:24}| {elapsed}",
    )

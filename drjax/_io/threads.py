"""Threads for work on photos. Pillow, OpenCV, zlib and XLA all release the GIL."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Maps in order. It runs only a little ahead, so memory stays flat."""
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=2 * threads)

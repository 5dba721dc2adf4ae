"""The one console that messages and progress bars share, so that neither garbles the other."""

import logging
import warnings
from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage(), soft_wrap=True)


def tracked[Item](items: Iterable[Item], activity: str, total: int) -> Iterable[Item]:
    """Shows a progress bar, on a terminal."""
    quiet = not console.is_terminal
    return track(items, activity, total, console=console, transient=True, disable=quiet)


def show_messages() -> None:
    """Prints drjax's log messages, as the commands do."""
    logger = logging.getLogger("drjax")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    # TFDS and Orbax warn there about routine things, such as a cache that is not built yet.
    logging.getLogger("absl").setLevel(logging.ERROR)
    # Orbax leaves a failed task there for each array of a damaged checkpoint, which drjax reports.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # drjax has its own limit on a photo's size.
    warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")

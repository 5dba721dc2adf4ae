"""The one console that messages and progress bars share, so that neither garbles the other."""

import logging

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage(), soft_wrap=True)


def show_messages() -> None:
    """Prints drjax's log messages, as the commands do."""
    logger = logging.getLogger("drjax")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    # TFDS and Orbax warn there about routine things, such as a cache that is not built yet.
    logging.getLogger("absl").setLevel(logging.ERROR)

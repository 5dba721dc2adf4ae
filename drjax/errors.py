"""The error for faults that the user can put right."""


class DrjaxError(Exception):
    """Names a cause and the next step. Commands print it without a traceback."""

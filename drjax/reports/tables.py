"""Tables of text, for a terminal, Markdown or LaTeX, and rows of values as CSV."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import rich.box
import rich.table

from drjax._io.files import replacing, write_bytes
from drjax.reports import NOTICE

Rows = Sequence[Mapping[str, Any]]

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Table(NamedTuple):
    """The first cell of each row names it."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def in_terminal(table: Table) -> rich.table.Table:
    shown = rich.table.Table(
        title=table.title,
        title_justify="left",
        box=rich.box.SIMPLE_HEAD,
        min_width=len(table.title),
    )
    for index, column in enumerate(table.header):
        shown.add_column(column, justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*row)
    return shown


def in_markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        inert = (re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(inert)} |\n"

    rule = "|---" + "|--:" * (len(table.header) - 1) + "|\n"
    return f"**{table.title}**\n\n{line(table.header)}{rule}{''.join(map(line, table.rows))}"


def in_latex(table: Table) -> str:
    """Needs no package."""

    def inert(text: str) -> str:
        return re.sub(r"(?<![\w}])-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))

    header, *rows = (" & ".join(map(inert, row)) + r" \\" for row in (table.header, *table.rows))
    lines = [
        *(r"\begin{table}", r"\centering\small", rf"\caption{{{inert(table.title)}}}"),
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def write_texts(stem: Path, tables: Sequence[Table], notes: Sequence[str]) -> None:
    """Writes `stem`.md and `stem`.tex."""
    shown = [*tables, Table("Notes", [""], [[note] for note in notes])] if notes else tables
    for suffix, form, comment in ((".md", in_markdown, ""), (".tex", in_latex, "% ")):
        content = "\n".join([*map(form, shown), f"{comment}{NOTICE}\n"])
        write_bytes(stem.with_suffix(suffix), content.encode(errors="backslashreplace"))


@contextlib.contextmanager
def csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Yields a function that appends rows. The file appears when the block ends well."""
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        yield lambda rows: writer.writerows({k: _inert(v) for k, v in row.items()} for row in rows)


def write_csv(rows: Rows, path: Path, columns: Sequence[str] | None = None) -> None:
    with csv_writer(path, columns or list(rows[0])) as write:
        write(rows)


def percent(score: float | None) -> str:
    return "-" if score is None else f"{100 * score:.1f}"


def _inert(value: Any) -> Any:
    """Adds a leading quote, to keep a spreadsheet from running a file's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def with_interval(score: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    """Formats a score and its interval in percent. A `sign` of "+" marks gains too."""
    if score is None:
        return "-"
    bounds = " ({:{sign}.1f} to {:{sign}.1f})" if interval else ""
    values = (100 * value for value in (score, *(interval or ())))
    return ("{:{sign}.1f}" + bounds).format(*values, sign=sign)

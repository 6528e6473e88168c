"""What the commands show: progress on standard error, and results on standard output."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from canela.cli.messages import printable


@contextmanager
def progress(stages: int) -> Iterator[Callable[[str], None]]:
    """Yields a function that starts the next stage. Only a terminal shows anything."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    hidden = not console.file.isatty()
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=stages, completed=-1)
        yield lambda stage: bar.update(task, advance=1, description=stage, refresh=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str, allow_nan=False))


def show_text(text: str) -> None:
    print(printable(text))


def show_table(rows: Iterable[Sequence[object]], *headings: str) -> None:
    table = Table(*headings, box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), overflow="fold") for cell in row))
    console = Console()
    # A pipe has no width, and its reader wants whole lines.
    console.width = console.width if console.file.isatty() else 1000
    console.print(table)

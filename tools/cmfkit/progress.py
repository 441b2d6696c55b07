"""The progress display of `cmfkit run`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from cmf_common.cases import Job


@contextmanager
def progress_display(steps: int) -> Iterator[Callable[[Job, str], None]]:
    """A bar on a terminal and a line a stage elsewhere, both on standard error. Each result goes to standard output."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("reading", total=steps)

        def on_stage(job: Job, stage: str) -> None:
            bar.update(task, description=f"{job.folder.name}: {stage}", advance=1)
            if not console.is_terminal:
                console.print(f"{job.folder.name}: {stage}")

        logger, handler = logging.getLogger("cmfkit"), logging.StreamHandler(sys.stdout)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield on_stage
        finally:
            logger.removeHandler(handler)

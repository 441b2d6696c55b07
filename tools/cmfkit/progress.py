"""What the commands show while they work."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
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

        with logged():
            yield on_stage


@contextmanager
def logged() -> Iterator[None]:
    """cmfkit's log on standard output, without MONAI's remarks on logging or ignite's copy of each error."""
    logging.getLogger("monai.bundle.workflows").disabled = True
    logging.getLogger("ignite").setLevel(logging.CRITICAL)
    logger, handler = logging.getLogger("cmfkit"), logging.StreamHandler(sys.stdout)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

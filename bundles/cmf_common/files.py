"""Writing a file or a folder whole or not at all."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, with the same extension, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields a copy of `folder`, which takes its place if the block succeeds. Unlink a file there before writing it."""
    folder = folder.resolve()
    for stale in folder.parent.glob(f".{glob.escape(folder.name)}.[0-9]*.draft"):
        shutil.rmtree(stale, ignore_errors=True)
    recover_folder(folder)
    draft = folder.with_name(f".{folder.name}.{os.getpid()}.draft")
    try:
        if folder.exists():
            shutil.copytree(folder, draft, symlinks=True, copy_function=_link_or_copy)
        draft.mkdir(parents=True, exist_ok=True)
        yield draft
        if folder.exists():
            folder.rename(_set_aside(folder))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        recover_folder(folder)


def recover_folder(folder: Path) -> None:
    """Finish or undo a replacement that was killed between its two renames."""
    if (old := _set_aside(folder := folder.resolve())).exists():
        if folder.exists():
            shutil.rmtree(old, ignore_errors=True)
        else:
            old.rename(folder)


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.replaced")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)

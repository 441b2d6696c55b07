"""A zipped export."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cmf_common.errors import InputError

MOST_BYTES, MOST_FILES = 8_000_000_000, 50_000


@contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """A temporary folder with its files. An error about one of them names it by its place in the zip."""
    with tempfile.TemporaryDirectory(prefix="cmfkit") as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [one for one in archive.infolist() if not one.filename.startswith("__MACOSX")]
                size = sum(member.file_size for member in members)
                if size > MOST_BYTES or len(members) > MOST_FILES:
                    found = f"{len(members)} files of {size / 1e9:.1f} GB"
                    raise InputError(
                        f"{path}: unpacks to {found}; the limits are {MOST_FILES} and {MOST_BYTES / 1e9:g} GB"
                    )
                archive.extractall(folder, members)
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
            raise InputError(f"{path}: cannot be unzipped ({error})") from error
        try:
            yield Path(folder)
        except InputError as error:
            raise InputError(str(error).replace(folder, os.fspath(path))) from error

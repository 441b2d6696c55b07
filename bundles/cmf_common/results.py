"""A case's output folder: what earlier bundles left there, and what this run will write."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from cmf_common.errors import InputError
from cmf_common.files import recover_folder, replacing_folder
from cmf_common.landmark_files import read_landmarks, write_landmarks
from cmf_common.landmarks import NAMES, Landmark, Landmarks, Status
from cmf_common.markups import write_landmark_markups
from cmf_common.scans import read_volume, write_nifti
from cmf_common.tables import read_text
from cmf_common.volume import Volume

FORMAT = 1
type Writer = Callable[[Path], object]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Results:
    """Results stay in memory until `save`, so the chain hands them on without touching the disk."""

    def __init__(
        self, folder: Path, scan_hash: str | None, sides_assumed: bool = False, inputs: Sequence[Path] = ()
    ) -> None:
        """With `sides_assumed`, nothing that has a side can be found. A file among `inputs` is never touched.

        Without a hash, the folder must hold results, of whichever scan.
        """
        self.folder, self.sides_assumed, self._inputs = folder, sides_assumed, {path.resolve() for path in inputs}
        recover_folder(folder)
        self.summary: dict[str, Any] = {"format": FORMAT, "scan_sha256": scan_hash}
        self._volumes: dict[str, Callable[[], Volume]] = {}
        self._files: dict[str, Writer | None] = {}
        self._landmarks: Landmarks | None = None
        if (path := folder / "summary.json").exists():
            try:
                self.summary = json.loads(read_text(path))
                same_scan = scan_hash in (self.summary["scan_sha256"], None)
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path}: not a cmfkit summary; move it, or choose another output folder") from error
            if not same_scan:
                raise InputError(f"{folder}: holds the results of another scan; choose another output folder")
        elif scan_hash is None:
            raise InputError(f"{folder}: has no summary.json; expected a case's folder that `cmfkit run` wrote")

    def complete(self, keys: dict[str, str]) -> bool:
        """Whether just these stages made the stored results, in this order, and all their files are there."""
        return self._made() == list(keys.items()) and all(map(self.stored, self.summary.get("files", {})))

    def resume(self, keys: dict[str, str]) -> int:
        """Prepare for these stages, and give how many of the first need not run again: all, all but the last, or none.

        The last must replace whatever later stages have stored, as each canal bundle does.
        """
        intact = all(
            self._is_input(name) or (self.stored(name) and not self.edited(name))
            for name in self.summary.get("files", {})
        )
        self.outdate()
        made, wanted = self._made(), list(keys.items())
        kept = wanted if made == wanted else wanted[:-1]
        if not intact or made[: len(kept)] != kept:
            kept, self._landmarks = [], {}
        self.summary["stages"] = {name: self.summary["stages"][name] for name, _ in kept}
        return len(kept)

    def _made(self) -> list[tuple[str, str | None]]:
        return [(name, stage.get("key")) for name, stage in self.summary.get("stages", {}).items()]

    def outdate(self) -> None:
        """Drop all that was derived from the labels, which a bundle is about to change."""
        self.summary.pop("measurements", None)
        for name, stage in list(self.summary.get("stages", {}).items()):
            if "derived" in stage:
                self._files |= dict.fromkeys(self.summary["stages"].pop(name)["derived"])

    def put_file(self, name: str, write: Writer) -> None:
        self._files[name] = write

    def drop_file(self, name: str) -> None:
        self._files[name] = None

    def volume(self, name: str) -> Volume | None:
        if name in self._volumes:
            return self._volumes[name]()
        return read_volume(self.folder / name) if self.stored(name) else None

    def put_volume(self, name: str, volume: Volume | Callable[[], Volume]) -> None:
        """A function is only called if no later stage replaces the volume."""
        self._volumes[name] = volume if callable(volume) else lambda: volume

    def landmarks(self) -> Landmarks | None:
        if self._landmarks is None and self.stored("landmarks.csv"):
            return read_landmarks(self.folder / "landmarks.csv", None)
        return self._landmarks

    def put_landmarks(self, landmarks: Landmarks) -> None:
        for name, point in landmarks.items() if self.sides_assumed else []:
            if point.position_mm and name.endswith(("-L", "-R")):
                landmarks[name] = point.doubted()
        self._landmarks = (self.landmarks() or dict.fromkeys(NAMES, Landmark())) | landmarks
        statuses = [point.status for point in self._landmarks.values()]
        self.summary["landmarks"] = {status: statuses.count(status) for status in Status}

    def report(self, group: str, name: str, doubts: list[str], absent: bool = False, **facts: Any) -> dict:
        """A structure is found only if there is no doubt about it; the doubts become its reason."""
        if self.sides_assumed and group == "canal" and not absent:
            doubts = [*doubts, "the file's format does not record left and right"]
        status = Status.ABSENT if absent else Status.UNCERTAIN if doubts else Status.FOUND
        reason = {"reason": "; ".join(doubts)} if doubts else {}
        self.summary.setdefault(group, {})[name] = {"status": status, **reason, **facts}
        return self.summary[group][name]

    def describe(self) -> str:
        """One line for each structure, and one for the landmarks."""
        lines = [
            f"  {name if group == 'bones' else name + ' canal'}: {entry['status']}"
            + (f" ({entry['reason']})" if "reason" in entry else "")
            for group in ("bones", "canal")
            for name, entry in self.summary.get(group, {}).items()
        ]
        if counts := self.summary.get("landmarks"):
            lines.append("  landmarks: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
        return "\n".join(lines)

    def edited(self, name: str) -> bool:
        """Whether the folder has such a file, and it is not as cmfkit wrote it."""
        return (self.folder / name).exists() and sha256(self.folder / name) != self.summary.get("files", {}).get(name)

    def save(self) -> None:
        """The folder changes in one step. Whatever else is in it stays."""
        changes = self._changes()
        for name in filter(self.edited, changes):
            path = self.folder / name
            raise InputError(f"{path}: was edited or is not cmfkit's; move it, or choose another output folder")
        writers = {name: write for name, write in changes.items() if write}
        try:
            with replacing_folder(self.folder) as draft, ThreadPoolExecutor(2) as pool:
                for name in (*changes, "summary.json"):
                    (draft / name).unlink(missing_ok=True)
                for name in writers:
                    (draft / name).parent.mkdir(exist_ok=True)
                hashes = {name: old for name, old in self.summary.get("files", {}).items() if name not in changes}
                list(pool.map(lambda name: writers[name](draft / name), writers))
                self.summary["files"] = hashes | {name: sha256(draft / name) for name in writers}
                (draft / "summary.json").write_text(json.dumps(self.summary, indent=2) + "\n", "utf-8")
        except OSError as error:
            raise InputError(f"{self.folder}: the results cannot be written ({error.strerror or error})") from error

    def _changes(self) -> dict[str, Writer | None]:
        """Each file to write, or with None to remove. Only a file that cmfkit wrote is ever removed."""
        given = set(filter(self._is_input, (*self._files, *self._volumes)))
        if clash := given & self._volumes.keys():
            raise InputError(f"{self.folder / min(clash)}: is this run's tracing and its result too; give a copy of it")
        changes = {
            name: write for name, write in self._files.items() if (write or self.stored(name)) and name not in given
        }
        changes |= {name: partial(self._write_volume, name) for name in self._volumes}
        if self._landmarks is not None:
            changes["landmarks.csv"] = partial(write_landmarks, self._landmarks)
            changes["landmarks.mrk.json"] = partial(write_landmark_markups, self._landmarks)
        return changes

    def stored(self, name: str) -> bool:
        """Whether an earlier run wrote this file, and it is still there."""
        inside = (self.folder / name).resolve().is_relative_to(self.folder.resolve())
        return inside and name in self.summary.get("files", {}) and (self.folder / name).exists()

    def _is_input(self, name: str) -> bool:
        return (self.folder / name).resolve() in self._inputs

    def _write_volume(self, name: str, path: Path) -> None:
        write_nifti(self._volumes[name](), path)

"""Finds the one series of slices among the DICOM files of an export."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from cmf_common.errors import InputError

_IDENTITY = ["SOPClassUID", "MediaStorageSOPClassUID", "StudyInstanceUID", "SeriesInstanceUID", "NumberOfFrames"]
_FEWEST_SLICES = 4  # beside a longer series, a shorter one is a localiser


@dataclass(frozen=True)
class Slice:
    file: Path
    frame: int
    origin_mm: np.ndarray  # the centre of its first pixel
    layout: np.ndarray  # the directions along a row and a column, the spacings along them, columns and rows


@dataclass
class Series:
    uid: str
    number: str
    modality: str
    slices: list[Slice]

    def describe(self) -> str:
        first = self.slices[0]
        size = "{2:.0f}x{3:.0f} at {0:.2f} mm".format(*first.layout[6:])
        return f"--series {self.number}: {len(self.slices)} slices of {size}, such as {first.file}"


def read_header(file: Path) -> pydicom.Dataset | None:
    """None if the file is no DICOM. Old exports lack the preamble, and start with an element of group 2 or 8."""
    with file.open("rb") as stream:
        start = stream.read(132)
    if start[128:] != b"DICM" and not (len(start) == 132 and start[:2] in (b"\x02\x00", b"\x08\x00") and start[3] == 0):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            for tag in _IDENTITY:  # pydicom parses a value when it is first asked for
                header.get(tag) or header.file_meta.get(tag)
            return header
    except Exception as error:  # pydicom raises a different type for each way in which a file can be cut short
        raise InputError(f"{file}: a damaged DICOM file ({error})") from error


def choose_series(path: Path, wanted: str | None) -> Series:
    every, problems = _gather(path)
    least = _FEWEST_SLICES if any(len(one.slices) >= _FEWEST_SLICES for one in every) else 2
    stacks = [one for one in every if len(one.slices) >= least]
    scans = [one for one in stacks if one.modality not in ("MR", "PT", "US", "NM")]
    for place, one in enumerate(scans, 1):  # a number that is missing or shared cannot choose
        if not one.number or sum(other.number.partition("/")[0] == one.number for other in scans) > 1:
            one.number = f"{one.number}/{place}"
    chosen = [one for one in scans if wanted in (None, one.number, one.uid)]
    if not stacks:
        expected = "expected NIfTI, NRRD, MHA, GIPL, or DICOM slices with their positions"
        raise InputError(next(iter(problems.values()), f"{path}: not a 3D scan; {expected}"))
    if not scans:
        raise InputError(f"{path}: the modality is {stacks[0].modality}; expected CT or CBCT")
    if len(chosen) != 1:
        heading = f"{path}: holds {len(scans)} series" + (f", and {wanted} is not one" if not chosen else "")
        raise InputError("\n  ".join([f"{heading}; choose with", *(one.describe() for one in scans)]))
    if problem := problems.get(chosen[0].uid) or next(
        filter(None, (problems.get(_family(one.file)) for one in chosen[0].slices)), None
    ):
        raise InputError(problem)
    return chosen[0]


def _family(file: Path) -> str:
    """The same for files that are numbered alike."""
    return str(file.with_name(re.sub(r"\d+", "0", file.name)))


def _gather(path: Path) -> tuple[list[Series], dict[str, str]]:
    """All series, and what is wrong with the files that gave no slice, by their series or their family of names."""
    every: list[Series] = []
    problems, seen = dict[str, str](), set[tuple]()
    for file in sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]:
        header = read_header(file)
        if header is None or "Rows" not in header:
            if file.stat().st_size < 132 or (
                header is not None and not re.search(r"\.(1\.3\.10|88\.\d+|11\.\d+|104\.\d+)$", _sop_class(header))
            ):
                problems[_family(file)] = f"{file}: an empty or truncated file among the slices"
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                uid, number, modality = (
                    str(header.get(tag) or "") for tag in ("SeriesInstanceUID", "SeriesNumber", "Modality")
                )
                if "LOCALIZER" in (header.get("ImageType") or "") or header.get("SamplesPerPixel", 1) != 1:
                    continue
                slices, instance = _slices(file, header), str(header.get("SOPInstanceUID") or file)
        except Exception as error:  # as above
            if not _sop_class(header).startswith(pydicom.uid.SecondaryCaptureImageStorage):  # a screenshot has no place
                problems[str(header.get("SeriesInstanceUID") or "")] = (
                    f"{file}: its position, orientation or pixel spacing is missing or impossible ({error})"
                )
            continue
        for one in slices:
            if (key := (uid, instance, one.frame, *one.origin_mm)) not in seen:  # exports often hold a second copy
                seen.add(key)
                _series_of(one, Series(uid, number, modality, []), every).slices.append(one)
    return every, problems


def _sop_class(header: pydicom.Dataset) -> str:
    return str(header.get("SOPClassUID") or getattr(header, "file_meta", {}).get("MediaStorageSOPClassUID", ""))


def _series_of(one: Slice, new: Series, every: list[Series]) -> Series:
    for series in every:
        if series.uid == new.uid and np.abs(series.slices[0].layout - one.layout).max() < 1e-3:
            return series
    every.append(new)
    return new


def _slices(file: Path, header: pydicom.Dataset) -> list[Slice]:
    """A multi-frame file keeps each attribute in its frames' groups, or in the group that they share."""
    count, frames = int(header.get("NumberOfFrames") or 1), header.get("PerFrameFunctionalGroupsSequence") or [{}]
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    if count != len(frames):
        raise ValueError("a multi-frame file needs a position for each frame")

    def values(frame: Any, group: str, tag: str, size: int) -> np.ndarray:
        holder = (frame.get(group) or shared.get(group) or [header])[0]
        if (numbers := np.array(holder.get(tag) or [], float)).shape != (size,) or not np.isfinite(numbers).all():
            raise ValueError(f"no valid {tag}")
        return numbers

    slices = []
    for number, frame in enumerate(frames):
        directions = values(frame, "PlaneOrientationSequence", "ImageOrientationPatient", 6).reshape(2, 3)
        spacing_mm = values(frame, "PixelMeasuresSequence", "PixelSpacing", 2)[::-1]  # DICOM gives that of rows first
        if np.abs(directions @ directions.T - np.eye(2)).max() > 0.01 or spacing_mm.min() <= 0:
            raise ValueError("its axes are not unit vectors at a right angle, or a spacing is not above 0")
        layout = np.array([*directions.ravel(), *spacing_mm, header.Columns, header.Rows], float)
        slices.append(Slice(file, number, values(frame, "PlanePositionSequence", "ImagePositionPatient", 3), layout))
    scales = {
        repr(frame.get("PixelValueTransformationSequence", [{}])[0].get(tag))
        for frame in frames
        for tag in ["RescaleSlope", "RescaleIntercept"]
    }
    if len(scales) > 2:
        raise ValueError("its frames have different grey scales; export one file a slice")
    return slices

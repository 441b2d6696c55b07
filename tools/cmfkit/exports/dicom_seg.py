"""DICOM SEG on the source's own slices. The format carries the patient's and the study's identity."""

import warnings
from typing import Any

import highdicom
import numpy as np
from pydicom.sr.codedict import codes

from cmf_common import __version__
from cmf_common.cases import Job
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.readers.dicom_series import Slice, choose_series, read_header
from cmf_common.scans import dicom_source
from cmf_common.structures import STRUCTURES, Structure, combined
from cmf_common.volume import Volume

# Attributes that must be present and may be empty, and that anonymisers often remove.
_MAY_BE_EMPTY = [
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "SliceThickness",
]
_TYPES = {"midface": codes.SCT.Skull, "mandible": codes.SCT.Mandible}


def segmentation_of(job: Job, bones: Volume, canal: Volume, summary: dict[str, Any]) -> highdicom.seg.Segmentation:
    with dicom_source(job.image) as source:
        slices = choose_series(source, job.series).slices
        headers: list[Any] = [read_header(file) for file in dict.fromkeys(one.file for one in slices)]
    for header in headers:
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword, None)
    labels = combined(bones, canal)
    frames = np.stack([labels.resampled(_grid_of(one), nearest=True).voxels[:, :, 0].T for one in slices])
    try:
        with warnings.catch_warnings(action="ignore"):
            return highdicom.seg.Segmentation(
                source_images=headers,
                pixel_array=frames,
                segmentation_type="BINARY",
                segment_descriptions=[_describe(n, one, summary) for n, one in enumerate(STRUCTURES, 1)],
                series_instance_uid=highdicom.UID(),
                series_number=900,
                sop_instance_uid=highdicom.UID(),
                instance_number=1,
                manufacturer="cmfkit",
                manufacturer_model_name="cmfkit",
                software_versions=__version__,
                device_serial_number="0",
                series_description="cmfkit, for research only",
            )
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{job.image}: its headers cannot carry a DICOM SEG ({error})") from error


def _grid_of(one: Slice) -> Grid:
    across, down = one.layout[:6].reshape(2, 3)
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * one.layout[6], down * one.layout[7], np.cross(across, down), one.origin_mm])
    return Grid((int(one.layout[8]), int(one.layout[9]), 1), affine)


def _describe(number: int, one: Structure, summary: dict[str, Any]) -> highdicom.seg.SegmentDescription:
    status = one.entry(summary)["status"]
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=one.name if status == "found" else f"{one.name} ({status})",
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=_TYPES.get(one.name, codes.SCT.Nerve),
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "cmfkit", codes.DCM.ArtificialIntelligence, __version__
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*one.colour),
    )

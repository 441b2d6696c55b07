"""3D Slicer's segmentation format."""

from pathlib import Path
from typing import Any

import SimpleITK as sitk

from cmf_common.landmarks import Status
from cmf_common.structures import STRUCTURES, combined
from cmf_common.volume import Volume

_FLAGS = {Status.FOUND: "inprogress", Status.UNCERTAIN: "flagged"}  # only a person may call a segment completed


def write_seg_nrrd(bones: Volume, canal: Volume, summary: dict[str, Any], path: Path) -> None:
    image = combined(bones, canal).to_itk()
    image.SetMetaData("Segmentation_MasterRepresentation", "Binary labelmap")
    image.SetMetaData("Segmentation_ContainedRepresentationNames", "Binary labelmap|")
    image.SetMetaData("Segmentation_ReferenceImageExtentOffset", "0 0 0")
    for number, one in enumerate(STRUCTURES):
        fields = {
            "ID": one.stem,
            "Name": one.name,
            "Color": " ".join(f"{part / 255:.4f}" for part in one.colour),
            "Layer": 0,
            "LabelValue": number + 1,
            "Extent": " ".join(f"0 {size - 1}" for size in bones.grid.shape),
            "Tags": f"Segmentation.Status:{_FLAGS.get(one.entry(summary)['status'], 'notstarted')}|",
        }
        for key, value in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path, useCompression=True, compressionLevel=1)

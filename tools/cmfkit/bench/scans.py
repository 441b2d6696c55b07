"""The scans that are timed: one simulated head, and resampled copies of it."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from cmf_common.grid import Grid
from cmf_common.markups import write_curves
from cmf_common.scans import read_volume, write_nifti
from cmf_common.volume import Volume
from cmfkit.simulator.examples import Population
from cmfkit.simulator.export import volumes_of

_CENTRE_MM, _JAW_MM = [0, 60, -50], [0, 45, -80]


def write_head(path: Path, shape: tuple[int, ...], spacing_mm: float) -> None:
    """With its `tracing.mrk.json` beside it."""
    example = Population("test", {"head": 1.0}, thickest_mm=0)[0]
    write_nifti(volumes_of(example, Grid.centred(_CENTRE_MM, shape, spacing_mm))["scan"], path)
    write_curves(example.tracings_mm(), path.with_name("tracing.mrk.json"))


def write_copy(head: Path, path: Path, shape: tuple[int, ...], spacing_mm: float) -> None:
    """A field too low for a head is put on the jaw. A path without an extension becomes a DICOM folder."""
    grid = Grid.centred(_JAW_MM if shape[2] * spacing_mm < 100 else _CENTRE_MM, shape, spacing_mm)
    scan, rng = read_volume(head).resampled(grid, fill=-1000), np.random.default_rng(0)
    for plane in scan.voxels.T:  # without noise the file would be unduly quick to decompress
        plane += rng.integers(-30, 30, plane.shape, np.int16)
    (write_nifti if path.suffix else _write_series)(scan, path)


def _write_series(scan: Volume, folder: Path) -> None:
    folder.mkdir()
    data = pydicom.Dataset()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.SOPClassUID, data.SeriesInstanceUID, data.Modality = CTImageStorage, generate_uid(), "CT"
    data.PixelSpacing, data.ImageOrientationPatient = scan.grid.spacing_mm[:2].round(4).tolist(), [1, 0, 0, 0, 1, 0]
    for number, plane in enumerate(scan.voxels.T):
        data.ImagePositionPatient = scan.grid.to_world([0, 0, number]).round(4).tolist()
        data.set_pixel_data(plane, "MONOCHROME2", 16)  # this also gives it a new instance UID
        data.save_as(folder / f"{number}.dcm", enforce_file_format=True)

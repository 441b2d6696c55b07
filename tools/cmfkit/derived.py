"""What the chain makes from the bundles' labels: measurements, meshes, segmentation files and the report."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cmf_common import __version__
from cmf_common.cases import Case, Job
from cmf_common.errors import InputError
from cmf_common.results import Results, Writer
from cmf_common.scans import VOLUME_SUFFIXES
from cmf_common.structures import STRUCTURES
from cmf_common.volume import Volume
from cmfkit.exports.meshes import mesh_of, write_stl
from cmfkit.exports.seg_nrrd import write_seg_nrrd
from cmfkit.measuring.findings import Findings
from cmfkit.report.tables import REPORT

_DICOM_SEG = "segmentation.dcm"


@dataclass(frozen=True)
class Derived:
    """The chain's last stage. Its files are made while the results are saved, two at a time."""

    report: bool = True
    dicom_seg: bool = False
    name = "measurements"

    def key(self, job: Job) -> str:
        return __version__

    def stored(self, results: Results) -> bool:
        """Whether the results hold at least the files that are asked for."""
        files = results.summary.get("files", {})
        return (REPORT in files or not self.report) and (_DICOM_SEG in files or not self.dicom_seg)

    def check(self, job: Job) -> None:
        if self.dicom_seg and job.image.is_file() and job.image.name.lower().endswith(VOLUME_SUFFIXES):
            raise InputError(f"{job.image}: --dicom-seg needs a DICOM scan to refer to")

    def process(self, case: Case) -> None:
        start, findings = time.perf_counter(), Findings(case)
        findings.summary["measurements"] = findings.measurements()
        files = self._files(findings)
        for name, write in files.items():
            case.results.put_file(name, write)
        stage = {"seconds": round(time.perf_counter() - start, 2), "key": self.key(case.job), "derived": list(files)}
        findings.summary["stages"][self.name] = stage

    def _files(self, findings: Findings) -> dict[str, Writer]:
        files: dict[str, Writer] = {}
        labels = findings.bones, findings.canal, findings.summary
        if self.report:
            from cmfkit.report.page import write_report

            files[REPORT] = partial(write_report, findings)
            for one in STRUCTURES:
                volume = findings.bones if one.group == "bones" else findings.canal
                if any(one.label in plane for plane in volume.voxels.T):
                    title = f"{one.name}, {one.entry(findings.summary)['status']}"
                    files[f"meshes/{one.stem}.stl"] = partial(_write_mesh, volume, one.label, title)
            files["segmentation.seg.nrrd"] = partial(write_seg_nrrd, *labels)
        if self.dicom_seg:
            from cmfkit.exports.dicom_seg import segmentation_of

            files[_DICOM_SEG] = segmentation_of(findings.case.job, *labels).save_as
        return files


def _write_mesh(labels: Volume, label: int, title: str, path: Path) -> None:
    write_stl(mesh_of(labels.piece(label)), title, path)

"""Closed surfaces of masks, for printing and planning."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from skimage.measure import marching_cubes

from cmf_common.chances import labels_on
from cmf_common.grid import Grid
from cmf_common.volume import Volume

_FINEST_MM = 0.4  # bones are refined at this spacing, so a finer grid adds triangles and no detail
_SMALL_FACES, _SLAB_FACES, _KEPT_SHARE = 20_000, 400_000, 0.2


@dataclass(frozen=True)
class Mesh:
    vertices_mm: np.ndarray  # (n, 3) LPS
    faces: np.ndarray  # (m, 3), anticlockwise seen from outside

    @cached_property
    def face_areas(self) -> np.ndarray:
        """(m, 3) outward normals, each as long as its face's area."""
        a, b, c = (self.vertices_mm[corner] for corner in self.faces.T)
        return np.cross(b - a, c - a) / 2

    @property
    def volume_mm3(self) -> float:
        offsets_mm = self.vertices_mm[self.faces[:, 0]] - self.vertices_mm[0]
        return float(np.sum(offsets_mm * self.face_areas, dtype=float) / 3)

    def relaxed(self, *rates: float) -> Mesh:
        """For each rate, every vertex moves that share of the way to its neighbours' mean."""
        edges = self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()
        links = sparse.csr_array((np.ones(self.faces.size, np.float32), edges), (len(self.vertices_mm),) * 2)
        counts, vertices_mm = links.sum(axis=1)[:, None].clip(1), self.vertices_mm.copy()
        for rate in rates:
            vertices_mm += rate * (links @ vertices_mm / counts - vertices_mm)
        return replace(self, vertices_mm=vertices_mm)

    def welded(self) -> Mesh:
        """With one vertex at each position."""
        keys = np.ascontiguousarray(self.vertices_mm, np.float32).view("V12")[:, 0]  # far quicker to sort than rows
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return Mesh(self.vertices_mm[firsts], numbers[self.faces])

    def inflated_to(self, volume_mm3: float) -> Mesh:
        """Every vertex moves the same distance along its normal."""
        corners, count = self.faces.ravel(), len(self.vertices_mm)
        pulls = np.column_stack([np.bincount(corners, axis.repeat(3), count) for axis in self.face_areas.T]) / 3
        areas = np.linalg.norm(pulls, axis=1, keepdims=True).clip(1e-9)
        step_mm = (volume_mm3 - self.volume_mm3) / areas.sum()
        return replace(self, vertices_mm=(self.vertices_mm + step_mm * pulls / areas).astype(np.float32))


def voxel_surface(mask: Volume) -> Mesh:
    """The surface half way between the voxels that are in and out, closed at the grid's edge."""
    mask = mask.trimmed()
    # Just under a half, since ties leave edges with four faces. Transposed, since files store k slowest.
    kji, faces, _, _ = marching_cubes(np.pad(mask.voxels.T, 1).astype(np.float32), 0.49)
    mirrored = np.linalg.det(mask.grid.affine) < 0
    return Mesh(mask.grid.to_world(kji[:, ::-1] - 1).astype(np.float32), faces[:, ::-1] if mirrored else faces)


def mesh_of(mask: Volume) -> Mesh:
    """Smoothed, decimated, and of the mask's volume."""
    mask = mask.trimmed()
    volume_mm3 = np.count_nonzero(mask.voxels) * mask.grid.voxel_mm3
    mask = _no_finer_than_needed(mask)  # lets go of the finer one
    mesh = _decimated(_smooth_surface(mask))
    for _ in range(10):
        if abs(mesh.volume_mm3 / volume_mm3 - 1) > 0.002:
            mesh = mesh.inflated_to(volume_mm3)
    return mesh


def _smooth_surface(mask: Volume) -> Mesh:
    """Taubin's smoothing, which does not shrink large shapes. Thin ones last since no vertex moves half a voxel."""
    rough, axes = voxel_surface(mask), mask.grid.affine[:3, :3].astype(np.float32)
    moves_ijk = (rough.relaxed(*(0.6, -0.63) * 10).vertices_mm - rough.vertices_mm) @ np.linalg.inv(axes).T
    return replace(rough, vertices_mm=rough.vertices_mm + moves_ijk.clip(-0.35, 0.35) @ axes.T)


def _no_finer_than_needed(mask: Volume) -> Volume:
    if mask.grid.spacing_mm.max() >= _FINEST_MM or mask.voxels.size < 2e7:
        return mask
    grid = Grid.covering(mask.grid.box.grown(_FINEST_MM), _FINEST_MM)
    return labels_on(grid, {1: mask}, above=0.3)  # under a half, so that a sheet of one voxel stays whole


def _decimated(mesh: Mesh) -> Mesh:
    import manifold3d

    if len(mesh.faces) <= _SMALL_FACES:
        return mesh
    fewer = _collapsed(mesh, max(_SMALL_FACES / len(mesh.faces), _KEPT_SHARE))
    # Collapsing edges pinches narrow tunnels shut. Manifold gives each sheet there its own vertices, and a slight
    # relaxation parts them, since STL knows a vertex only by its position.
    solid = manifold3d.Manifold(manifold3d.Mesh(fewer.vertices_mm, fewer.faces.astype(np.uint32))).to_mesh()
    if not len(solid.tri_verts):
        return mesh
    parted = Mesh(np.array(solid.vert_properties), np.array(solid.tri_verts, np.int32)).relaxed(0.02)
    return parted if len(parted.welded().vertices_mm) == len(parted.vertices_mm) else mesh


def _collapsed(mesh: Mesh, share: float) -> Mesh:
    """Slab by slab, as marching cubes lists the faces: a whole skull takes a gigabyte, and longer. Seams stay fixed."""
    from fast_simplification import simplify

    vertices, faces, count = [], [], 0
    for slab in np.array_split(mesh.faces, -(-len(mesh.faces) // _SLAB_FACES)):
        used_mm = mesh.vertices_mm[slab.min() : slab.max() + 1]
        kept_mm, kept = simplify(used_mm, slab - slab.min(), target_count=int(share * len(slab)), preserve_border=True)
        vertices.append(kept_mm)
        faces.append(kept + count)
        count += len(kept_mm)
    return Mesh(np.vstack(vertices, dtype=np.float32), np.vstack(faces)).welded()


def write_stl(mesh: Mesh, title: str, path: Path) -> None:
    """Binary STL. 3D Slicer reads the coordinate system from the title."""
    records = np.zeros(len(mesh.faces), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
    records["normal"] = mesh.face_areas / np.linalg.norm(mesh.face_areas, axis=1, keepdims=True).clip(1e-12)
    records["corners"] = mesh.vertices_mm[mesh.faces]
    header = f"cmfkit {title}, in mm. SPACE=LPS".encode().ljust(80) + len(records).to_bytes(4, "little")
    path.write_bytes(header + records.tobytes())

"""Readers of a site's geometry: PLY, OBJ, glTF, PCD and OctoMap files."""

import io
import logging
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jmod2.geometry.array_types import Image, Points
from jmod2.sim.surface_colours import Mesh
from jmod2_planner import OccupancyMap
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.file_io import read_bytes

GLTF_SUFFIXES = ".gltf", ".glb"
OCTOMAP_SUFFIXES = ".bt", ".ot"
SITE_SUFFIXES = ".ply", ".obj", *GLTF_SUFFIXES, ".pcd", *OCTOMAP_SUFFIXES
MAX_FILE_SIZE = 2 * 10**9  # bytes
MAX_TRIANGLE_COUNT = 20_000_000
MAX_POINT_COUNT = 100_000_000
MAX_HEADER_SIZE = 65536  # bytes
PLACEHOLDER_IMAGE_SIZE = 2, 2  # px of the image that trimesh substitutes for a missing material
TEXTURE_COMMENT = re.compile(r"(?im)^comment\s+TextureFile.*\n")
GAMMA = 2.2  # of sRGB
logger = logging.getLogger("jmod2")


@dataclass
class SiteGeometry:
    """A file's content, in its own units and axes."""

    mesh: Mesh = field(default_factory=lambda: Mesh.concatenate([]))
    images: list[Image] = field(default_factory=list)
    points: Points = field(default_factory=lambda: np.empty((0, 3)))
    point_colours: Array | None = None
    voxel_size: float | None = None  # if `points` are the centres of occupied voxels


def check_count(count: int, limit: int, element_name: str) -> None:
    if count > limit:
        raise InputError(f"It has {count:,} {element_name}, and the limit is {limit:,}. Crop or decimate it.")


def _read_pcd(content: bytes) -> SiteGeometry:
    from pypcd4.pypcd4 import MetaData, PointCloud

    if not (header_end := re.search(rb"(?m)^DATA\s+(\w+).*\n", content[:MAX_HEADER_SIZE])):
        raise InputError("It has no PCD header.")
    header = MetaData.parse_header(content[: header_end.end()].decode("utf-8-sig", "replace").splitlines())
    check_count(header.points, MAX_POINT_COUNT, "points")
    dtype = header.build_dtype()
    names = dtype.names or ()
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"Its fields are {', '.join(names)}, but x, y and z are required.")
    if header_end[1] == b"ascii":
        # pypcd4 would round georeferenced coordinates to the declared `float32`.
        records = np.loadtxt(io.BytesIO(content[header_end.end() :]), [(name, float) for name in names], ndmin=1)
    else:
        records = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(content))).pc_data
    if len(records) != header.points:
        raise InputError(f"Its header declares {header.points:,} points, but it has {len(records):,}.")
    geometry = SiteGeometry(points=np.stack([records[axis] for axis in "xyz"], axis=1, dtype=np.float64))
    for name in {"rgb", "rgba"} & set(names):
        geometry.point_colours = records[name].astype(dtype[name]).view(np.uint8).reshape(-1, 4)[:, 2::-1]
    return geometry


def _prepare_ply(content: bytes) -> bytes:
    """trimesh accepts a truncated ASCII file, and rounds its coordinates to the declared `float32`."""
    if not (header_end := re.search(rb"(?m)^end_header.*\n", content[:MAX_HEADER_SIZE])):
        raise InputError("It has no PLY header.")
    header = content[: header_end.end()].decode("utf-8-sig", "replace")
    counts = {name: int(count) for name, count in re.findall(r"(?m)^element\s+(\w+)\s+(\d+)", header)}
    check_count(counts.get("vertex", 0), MAX_POINT_COUNT, "vertices")
    check_count(counts.get("face", 0), MAX_TRIANGLE_COUNT, "faces")
    if len(TEXTURE_COMMENT.findall(header)) > 1:  # trimesh would apply the last image to every face.
        logger.warning("The textures of a PLY file with several images are ignored. Export it as OBJ or glTF.")
        header = TEXTURE_COMMENT.sub("", header)
    if not re.search(r"format\s+ascii", header):
        return header.encode() + content[header_end.end() :]
    rows = list(filter(bytes.strip, content[header_end.end() :].splitlines()))
    if len(rows) < sum(counts.values()):
        raise InputError(
            f"It is truncated: its header declares {sum(counts.values()):,} rows, but it has {len(rows):,}."
        )
    return re.sub(r"property\s+float(32)?\s+(?=[xyz]\s)", "property double ", header).encode() + b"\n".join(rows)


def _prepare_obj(content: bytes) -> bytes:
    """trimesh skips the statements that are indented, or whose keyword is followed by a tab."""
    return re.sub(rb"\n +", b"\n", b"\n" + content.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" "))


def _check_gltf_compression(content: bytes) -> None:
    if match := re.search(rb'"extensionsRequired"\s*:\s*\[[^\]]*"(\w+_(?:draco_mesh|meshopt)_compression)"', content):
        raise InputError(f"It requires {match[1].decode()}. Export it without mesh compression.")


def _load_scene(path: Path, content: bytes) -> Any:
    import trimesh

    class ReportingResolver(trimesh.resolvers.FilePathResolver):
        def get(self, name: str) -> bytes:
            try:
                return super().get(name.replace("\\", "/"))  # type: ignore[no-any-return, unused-ignore]
            except (OSError, ValueError):
                logger.warning("%s refers to %s, which is not in its directory.", path, name)
                raise

    return trimesh.load_scene(io.BytesIO(content), path.suffix[1:].lower(), ReportingResolver(str(path)), process=False)


def _encode_colours(colours: Array, is_linear: bool) -> Array:
    """8-bit sRGB from RGB or RGBA colours of any type."""
    full_scale = np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1
    fractions = np.clip(colours[..., :3] / np.float32(full_scale), 0, 1)
    return np.rint(255 * fractions ** (1 / GAMMA if is_linear else 1)).astype(np.uint8)


def _convert_mesh(source: Any, vertices: Points, images: dict[int, Any], is_linear: bool) -> Mesh:
    """`source` is a `Trimesh`. Its texture is added to `images`, by identity."""
    visual = source.visual
    faces = np.asarray(source.faces)
    triangles = vertices[faces]
    if visual.kind == "face":
        return Mesh.from_triangles(triangles, _encode_colours(visual.face_colors, is_linear)[:, None])
    if visual.kind == "vertex":
        return Mesh.from_triangles(triangles, _encode_colours(visual.vertex_colors, is_linear)[faces])
    if visual.kind != "texture":
        return Mesh.from_triangles(triangles)
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    has_image = image is not None and image.size != PLACEHOLDER_IMAGE_SIZE and visual.uv is not None
    # An MTL file's map_Kd replaces its Kd, whereas glTF multiplies its factor and its texture.
    factor = getattr(material, "baseColorFactor", None if has_image else getattr(material, "diffuse", None))
    colours = np.full(3, 255.0) if factor is None else _encode_colours(factor, is_linear)
    if "color" in visual.vertex_attributes:
        colours = (_encode_colours(np.asarray(visual.vertex_attributes["color"]), is_linear) / 255 * colours)[faces]
    elif factor is None and not has_image:
        return Mesh.from_triangles(triangles)
    mesh = Mesh.from_triangles(triangles, colours)
    if has_image:
        images.setdefault(id(image), image)
        mesh.uvs[:] = np.nan_to_num(np.asarray(visual.uv, np.float32), posinf=0, neginf=0)[faces]
        mesh.image_indices[:] = list(images).index(id(image))
    return mesh


def _convert_scene(scene: Any, is_linear: bool) -> SiteGeometry:
    """Flatten a `trimesh.Scene`, with each instance at its node's transform."""
    import trimesh

    instances = [(scene.graph[node][0], scene.geometry[scene.graph[node][1]]) for node in scene.graph.nodes_geometry]
    instances = [item for item in instances if isinstance(item[1], trimesh.Trimesh | trimesh.PointCloud)]
    check_count(sum(len(getattr(source, "faces", ())) for _, source in instances), MAX_TRIANGLE_COUNT, "triangles")
    check_count(sum(len(source.vertices) for _, source in instances), MAX_POINT_COUNT, "vertices")
    images: dict[int, Any] = {}
    meshes = []
    clouds = [np.empty((0, 3))]
    cloud_colours = []
    for transform, source in instances:
        vertices = np.asarray(source.vertices) @ transform[:3, :3].T + transform[:3, 3]
        if len(getattr(source, "faces", ())):
            mesh = _convert_mesh(source, vertices, images, is_linear)
            if np.linalg.det(transform[:3, :3]) < 0:  # A reflection reverses the winding.
                mesh = Mesh(
                    mesh.triangles[:, ::-1], mesh.vertex_colours[:, ::-1], mesh.uvs[:, ::-1], mesh.image_indices
                )
            meshes.append(mesh)
        else:
            clouds.append(vertices)
            if np.shape(colours := getattr(source.visual, "vertex_colors", ()))[:1] == (len(vertices),):
                cloud_colours.append(_encode_colours(np.asarray(colours), is_linear))
    return SiteGeometry(
        Mesh.concatenate(meshes),
        [np.asarray(image.convert("RGB")) for image in images.values()],
        np.concatenate(clouds),
        np.concatenate(cloud_colours) if 0 < len(cloud_colours) == len(clouds) - 1 else None,
    )


def _parse_content(path: Path, content: bytes) -> SiteGeometry:
    suffix = path.suffix.lower()
    if suffix == ".pcd":
        return _read_pcd(content)
    if suffix in GLTF_SUFFIXES:
        _check_gltf_compression(content)
        return _convert_scene(_load_scene(path, content), is_linear=True)
    prepared = _prepare_ply(content) if suffix == ".ply" else _prepare_obj(content)
    return _convert_scene(_load_scene(path, prepared), is_linear=False)


def read_site(path: Path) -> SiteGeometry:
    """Read a file whose suffix is one of `SITE_SUFFIXES`."""
    if path.is_file() and (file_size := path.stat().st_size) > MAX_FILE_SIZE:
        raise InputError(f"{path} has {file_size:,} bytes, and the limit is {MAX_FILE_SIZE:,}. Crop or decimate it.")
    if path.suffix.lower() in OCTOMAP_SUFFIXES:
        occupancy_map = OccupancyMap.load(path)
        return SiteGeometry(points=occupancy_map.get_occupied_points(), voxel_size=occupancy_map.resolution)
    if not (content := read_bytes(path)):
        raise InputError(f"{path} is empty.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _parse_content(path, content)
    except InputError as error:
        raise InputError(f"Cannot load {path}. {error}") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # The libraries have no exception type for a malformed file.
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(f"Cannot load {path}. It is truncated, corrupt or in another format ({cause}).") from error

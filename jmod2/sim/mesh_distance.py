"""The distance from a point to a triangle mesh."""

import numpy as np

from jmod2.geometry.array_types import Points, Triangles
from jmod2.geometry.vectors import cross, dot
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel


@inlined
def _subtract_vectors(a: Array, b: Array) -> tuple[float, float, float]:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def compute_mesh_distance(
    points: Points, max_distance: float, triangles: Triangles, part_offsets: Array, part_boxes: Array
) -> float:
    """`points` holds the query point relative to each part."""
    min_squared_distance = max_distance * max_distance
    for part in range(len(part_boxes)):
        point = points[part]
        if (
            max(max(_subtract_vectors(part_boxes[part, 0], point)), max(_subtract_vectors(point, part_boxes[part, 1])))
            > max_distance
        ):
            continue
        for vertices in triangles[part_offsets[part] : part_offsets[part + 1]]:
            normal = cross(_subtract_vectors(vertices[1], vertices[0]), _subtract_vectors(vertices[2], vertices[0]))
            projects_onto_face = True
            for k in range(3):
                edge = _subtract_vectors(vertices[(k + 1) % 3], vertices[k])
                offset = _subtract_vectors(point, vertices[k])
                fraction = min(max(dot(offset, edge) / (dot(edge, edge) + 1e-18), 0.0), 1.0)
                min_squared_distance = min(
                    min_squared_distance,
                    dot(offset, offset) - fraction * (2 * dot(offset, edge) - fraction * dot(edge, edge)),
                )
                projects_onto_face &= dot(cross(edge, offset), normal) > 0
            if projects_onto_face:
                min_squared_distance = min(min_squared_distance, dot(offset, normal) ** 2 / dot(normal, normal))
    return float(np.sqrt(max(min_squared_distance, 0.0)))

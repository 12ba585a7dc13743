"""A scanline rasteriser with an inverse-depth buffer and occlusion culling."""

import numpy as np

from jmod2.geometry.array_types import InverseDepthMap, Triangles
from jmod2.geometry.vectors import cross, dot
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, tight
from jmod2_planner.common.points import transform_point

_U = np.uint64


@inlined
def _compute_edge_line(edge: tuple[float, float, float], determinant: float) -> tuple[float, float, bool]:
    """The slope and intercept of the column at which an edge crosses each row, and whether it is a left edge."""
    column_coefficient = edge[0] if abs(edge[0]) > 1e-30 else 1e-30
    return -edge[1] / column_coefficient, -edge[2] / column_coefficient, column_coefficient * determinant > 0


@inlined
def _is_rectangle_occluded(
    inverse_depth: InverseDepthMap, top: float, bottom: float, left: float, right: float, max_inverse_depth: float
) -> bool:
    """Whether every sample in the rectangle is nearer than `max_inverse_depth`."""
    height, width = inverse_depth.shape
    first_column = np.ceil(max(left, 0.0))
    end_column = min(right + 1, width)
    for row in range(int(np.ceil(max(top, 0.0))), int(min(bottom + 1, height))):
        for column in range(int(first_column), int(end_column)):
            if inverse_depth[_U(row), _U(column)] <= max_inverse_depth:
                return False
    return True


@inlined
def _is_box_occluded(box: Array, projection: Array, inverse_depth: InverseDepthMap) -> bool:
    top = 1e9
    bottom = -1e9
    left = 1e9
    right = -1e9
    max_inverse_depth = 0.0
    for corner in range(8):
        u, v, w = transform_point(projection, box[corner & 1, 0], box[corner >> 1 & 1, 1], box[corner >> 2, 2])
        if w < 0.01:
            return False
        top = min(top, v / w)
        bottom = max(bottom, v / w)
        left = min(left, u / w)
        right = max(right, u / w)
        max_inverse_depth = max(max_inverse_depth, 1 / w)
    return _is_rectangle_occluded(inverse_depth, top, bottom, left, right, max_inverse_depth)


@tight
def rasterise_triangles(
    triangles: Triangles,
    part_offsets: Array,
    part_boxes: Array,
    parts: Array,
    projections: Array,
    inverse_depth: InverseDepthMap,
    triangle_ids: Array,
) -> None:
    """Keep the inverse depth and index of the nearest triangle. Homogeneous edge tests need no clipping.

    `projections` holds a matrix for each of `parts`.
    """
    height, width = triangle_ids.shape
    for order, part in enumerate(parts):
        projection = projections[order]
        if _is_box_occluded(part_boxes[part], projection, inverse_depth):
            continue
        for index in range(part_offsets[part], part_offsets[part + 1]):
            a = transform_point(projection, triangles[index, 0, 0], triangles[index, 0, 1], triangles[index, 0, 2])
            b = transform_point(projection, triangles[index, 1, 0], triangles[index, 1, 1], triangles[index, 1, 2])
            c = transform_point(projection, triangles[index, 2, 0], triangles[index, 2, 1], triangles[index, 2, 2])
            top = 0.0
            bottom = height - 1.0
            if min(a[2], b[2], c[2]) > 0:
                p = 1 / a[2]
                q = 1 / b[2]
                r = 1 / c[2]
                rows = (a[1] * p, b[1] * q, c[1] * r)
                columns = (a[0] * p, b[0] * q, c[0] * r)
                top = max(top, np.ceil(min(rows)))
                bottom = min(bottom, np.floor(max(rows)))
                if _is_rectangle_occluded(
                    inverse_depth, min(rows), max(rows), min(columns), max(columns), max(p, q, r)
                ):
                    continue
            edges = cross(b, c), cross(c, a), cross(a, b)
            determinant = dot(a, edges[0])
            if max(a[2], b[2], c[2]) <= 0 or abs(determinant) < 1e-12:
                continue
            column_slope = (edges[0][0] + edges[1][0] + edges[2][0]) / determinant
            row_slope = (edges[0][1] + edges[1][1] + edges[2][1]) / determinant
            intercept = (edges[0][2] + edges[1][2] + edges[2][2]) / determinant
            first_edge = _compute_edge_line(edges[0], determinant)
            second_edge = _compute_edge_line(edges[1], determinant)
            third_edge = _compute_edge_line(edges[2], determinant)
            for row in range(int(top), int(bottom) + 1):
                u = first_edge[0] * row + first_edge[1]
                v = second_edge[0] * row + second_edge[1]
                w = third_edge[0] * row + third_edge[1]
                left = max(0.0, u if first_edge[2] else 0.0, v if second_edge[2] else 0.0, w if third_edge[2] else 0.0)
                right = min(
                    width - 1.0, 1e9 if first_edge[2] else u, 1e9 if second_edge[2] else v, 1e9 if third_edge[2] else w
                )
                if left <= right:
                    row_intercept = row_slope * row + intercept
                    row_inverse_depths = inverse_depth[_U(row)]
                    row_ids = triangle_ids[_U(row)]
                    for column in range(np.uint32(np.ceil(left)), np.uint32(right + 1)):
                        value = np.float32(column_slope * column + row_intercept)
                        old_value = row_inverse_depths[column]
                        old_id = row_ids[column]
                        row_inverse_depths[column] = max(value, old_value)
                        row_ids[column] = np.int32(index) if value > old_value else old_id

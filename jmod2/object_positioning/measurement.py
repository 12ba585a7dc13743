"""Chooses the pixels, the depths and the ground contact from which an object's extent is fitted."""

import numpy as np

from jmod2.geometry.array_types import DepthMap, GreyImage, Mask
from jmod2.object_positioning.cuboids import (
    Extent,
    find_box_contact,
    find_ground_contact,
    fit_extent,
    select_object_pixels,
)
from jmod2.object_positioning.scene_depth import SceneDepth

HIDDEN_HEIGHT_RATIO = 0.1  # of the visible height, assumed for an object whose top is out of view
MAX_STATIC_CONTACT_RATIO = 1.3  # of a static object's depth; with the ground farther behind, it is on furniture


def measure_moved_object(
    scene: SceneDepth, mask: Mask, depth: DepthMap, difference: GreyImage, region: tuple[slice, slice] | None = None
) -> Extent:
    """`mask` holds its changed pixels, and `region` its box if a detector has found it."""
    depths = np.minimum(depth[mask], scene.surface_depth[mask])
    if region and scene.has_only_ground:
        contact_point = find_box_contact(region, scene.rays, scene.support_depth, scene.up)
        return fit_extent(scene.rays[region].reshape(-1, 3), np.median(depths), contact_point, scene.up)
    contact_point = find_ground_contact(mask, difference, scene.rays, scene.support_depth, scene.up)
    indices = np.flatnonzero(mask)
    rays = scene.rays.reshape(-1, 3).take(indices, axis=0)
    extent = fit_extent(rays, depths, contact_point, scene.up)
    top_row, top_column = divmod(int(indices[(rays @ scene.up.astype(np.float32)).argmax()]), mask.shape[1])
    if not extent.is_standing or (0 < top_row < mask.shape[0] - 1 and 0 < top_column < mask.shape[1] - 1):
        return extent
    hidden_height = HIDDEN_HEIGHT_RATIO * extent.size[2]
    return Extent(extent.center + scene.up * hidden_height / 2, extent.size + np.array([0, 0, hidden_height]), True)


def measure_static_object(scene: SceneDepth, region: tuple[slice, slice]) -> Extent:
    """An object within the box `region` that is part of the background."""
    mask = select_object_pixels(scene.surface_depth, region)
    depths = scene.surface_depth[mask]
    if scene.has_only_ground:
        contact_point = find_box_contact(region, scene.rays, scene.support_depth, scene.up)
        if contact_point is not None and contact_point[2] < MAX_STATIC_CONTACT_RATIO * np.median(depths):
            return fit_extent(scene.rays[region].reshape(-1, 3), np.median(depths), contact_point, scene.up)
    return fit_extent(scene.rays[mask], depths, None, scene.up)

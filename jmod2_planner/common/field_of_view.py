"""The camera's field of view, which bounds the directions that the vehicle may fly in."""

import math
from typing import NamedTuple, Protocol

from jmod2_planner.common.arrays import Array

# The planner's view limits are tuned for this field of view. A narrower one reduces them in proportion. A wider one
# does not raise them, because its margins are resolved more coarsely.
REFERENCE_HORIZONTAL_ANGLE = math.radians(81)
REFERENCE_VERTICAL_ANGLE = math.radians(56)
MAX_PATH_SLOPE = 0.3  # m of climb or descent per m
# At close range, the field of view is narrower than the vehicle. Paths climb and the camera tilts, so less of it
# counts vertically.
HORIZONTAL_VIEW_SLOPE = 0.45  # m to each side per m
VERTICAL_VIEW_SLOPE = 0.2  # m up and down per m


class PinholeCamera(Protocol):
    """The intrinsics of a camera without distortion."""

    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def matrix(self) -> Array: ...


class FieldOfView(NamedTuple):
    """Full angles [rad], symmetric about the direction of view."""

    horizontal: float = REFERENCE_HORIZONTAL_ANGLE
    vertical: float = REFERENCE_VERTICAL_ANGLE

    @classmethod
    def from_camera(cls, camera: PinholeCamera, camera_pose: Array | None = None) -> "FieldOfView":
        """`camera` is the rectified one. Its pose in a frame with z up shows whether it is mounted on its side."""
        angles = []
        for axis, pixel_count in enumerate(camera.size):
            principal_point = camera.matrix[axis, 2] + 0.5
            half_extent = min(principal_point, pixel_count - principal_point)
            angles.append(2 * math.atan(half_extent / camera.matrix[axis, axis]))
        is_portrait = camera_pose is not None and abs(camera_pose[2, 0]) > abs(camera_pose[2, 1])
        return cls(*(reversed(angles) if is_portrait else angles))

    @property
    def horizontal_ratio(self) -> float:
        return min(self.horizontal / REFERENCE_HORIZONTAL_ANGLE, 1.0)

    @property
    def vertical_ratio(self) -> float:
        return min(self.vertical / REFERENCE_VERTICAL_ANGLE, 1.0)

    @property
    def max_path_slope(self) -> float:
        return MAX_PATH_SLOPE * self.vertical_ratio

    @property
    def view_slopes(self) -> tuple[float, float]:
        """The horizontal and the vertical slope of the region ahead that must have been observed."""
        return HORIZONTAL_VIEW_SLOPE * self.horizontal_ratio, VERTICAL_VIEW_SLOPE * self.vertical_ratio


REFERENCE_FIELD_OF_VIEW = FieldOfView()

"""The tracks of moving obstacles, as perception passes them to the executive."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from jmod2_planner.common.arrays import Array, Points
from jmod2_planner.common.errors import InputError

MAX_OBSTACLE_COUNT = 1000
MAX_MAGNITUDE = 1e9  # m or m/s; the squares of larger values could overflow in a prediction
_SIGNED_FIELDS = ("positions", "velocities")
_UNSIGNED_FIELDS = ("half_extents", "position_stds", "velocity_stds")


@dataclass(frozen=True)
class MovingObstacles:
    """All current tracks in the world frame at `stamp` [s], one in each row.

    `positions` [m] are the centres of axis-aligned boxes with `half_extents` [m]. Every array but `ids` is N×3. A
    standard deviation may also be given as N values, which apply to each axis. Invalid values raise `InputError`.
    """

    stamp: float
    ids: Array
    positions: Points
    velocities: Array
    half_extents: Array
    position_stds: Array
    velocity_stds: Array

    def __post_init__(self) -> None:
        if not (isinstance(self.stamp, Real) and math.isfinite(self.stamp)):
            raise InputError(f"The stamp of moving obstacles must be a finite number of seconds, not {self.stamp!r}.")
        ids = np.array(self.ids)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise InputError(f"The ids of moving obstacles must be a sequence of integers, not {self.ids!r}.")
        if len(ids) > MAX_OBSTACLE_COUNT:
            raise InputError(f"There are {len(ids)} moving obstacles, and the limit is {MAX_OBSTACLE_COUNT}.")
        object.__setattr__(self, "ids", ids.astype(np.int64))
        for name in _SIGNED_FIELDS + _UNSIGNED_FIELDS:
            object.__setattr__(self, name, self._validate_field(name))

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def create_empty(cls, stamp: float) -> "MovingObstacles":
        return cls(stamp, np.empty(0, np.int64), *np.empty((5, 0, 3)))

    def _validate_field(self, name: str) -> Array:
        """The field as a new N×3 array."""
        try:
            values = np.array(getattr(self, name), np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"The {name} of moving obstacles must be an array of numbers: {error}") from error
        if values.shape == (len(self),) and (name.endswith("_stds") or not len(self)):
            values = np.repeat(values[:, None], 3, axis=1)
        if values.shape != (len(self), 3):
            raise InputError(
                f"The {name} of {len(self)} moving obstacles have shape {values.shape}, not ({len(self)}, 3)."
            )
        if not len(self):
            return values
        min_value = -MAX_MAGNITUDE if name in _SIGNED_FIELDS else 0
        is_valid = (min_value <= values) & (values <= MAX_MAGNITUDE)
        if not is_valid.all():
            row = is_valid.all(axis=1).argmin()
            raise InputError(
                f"Moving obstacle {self.ids[row]} has {name}={values[row].tolist()}. "
                f"Each value must be from {min_value:g} to {MAX_MAGNITUDE:g}."
            )
        return values

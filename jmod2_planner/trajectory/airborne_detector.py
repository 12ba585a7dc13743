"""Whether a vehicle that does not report its landed state is in the air."""

from dataclasses import dataclass

from jmod2_planner.common.arrays import norm
from jmod2_planner.common.setpoint import Setpoint

MAX_LANDED_SPEED = 0.1  # m/s


@dataclass
class AirborneDetector:
    """A vehicle is airborne once it is `min_height` [m] above `takeoff_height`, which the caller sets."""

    min_height: float
    takeoff_height: float | None = None
    is_airborne: bool = False

    def update_state(self, measured: Setpoint | None, target_height: float | None) -> bool:
        """`target_height` is that of the setpoint, or None if the vehicle is not being commanded.

        Under command it may also fly lower, as down a slope. It has landed if it rests there, below its setpoint.
        """
        if measured is None or self.takeoff_height is None:
            return self.is_airborne
        height = measured.position[2]
        if height >= self.takeoff_height + self.min_height:
            self.is_airborne = True
        elif target_height is None or (
            norm(measured.velocity) < MAX_LANDED_SPEED and target_height - height > self.min_height / 2
        ):
            self.is_airborne = False
        return self.is_airborne

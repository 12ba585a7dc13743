"""A hover that gives way to moving obstacles, and returns to its position when they have passed."""

import math

import numpy as np

from jmod2_planner.common.arrays import Position, Samples, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.avoidance import TARGET_TOLERANCE, MovingObstacleAvoidance, plan_checked_move
from jmod2_planner.executive.motion_planner import MotionPlanner
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.trajectory.odometry_monitor import FrameReset
from jmod2_planner.trajectory.prediction import COST_MARGIN, PREDICTION_HORIZON, Prediction, compute_min_margin
from jmod2_planner.trajectory.samples import POSITION

RETURN_SPEED = 1.0  # m/s
# An obstacle leaves the field of view before it has passed the hover position, and its track may end before that too.
RETURN_DELAY = 3.0  # s for which the hover position must have been clear
RETURN_TIMEOUT = 30.0  # s with it clear, after which a vehicle that could not return stays where it is
RETURN_MARGIN = COST_MARGIN / 2  # m more than giving way requires, as hysteresis


class GiveWay:
    """`hover_position` is where the vehicle returns to, and None unless it has given way."""

    name = "give_way"

    def __init__(self, planner: MotionPlanner, avoidance: MovingObstacleAvoidance) -> None:
        self.hover_position: Position | None = None
        self._planner = planner
        self._avoidance = avoidance
        self._conflict_time = -math.inf

    @property
    def is_active(self) -> bool:
        return self.hover_position is not None or self._avoidance.evasion_target is not None

    def cancel(self) -> None:
        self.hover_position = None
        self._avoidance.evasion_target = None

    def apply_frame_reset(self, reset: FrameReset) -> None:
        if self.hover_position is not None:
            self.hover_position = reset.transform_points(self.hover_position)
        if self._avoidance.evasion_target is not None:
            self._avoidance.evasion_target = reset.transform_points(self._avoidance.evasion_target)

    def review_hover(
        self,
        prediction: Prediction | None,
        constraints: PathConstraints,
        start: Setpoint,
        stop: Samples,
        has_frames: bool,
        now: float,
    ) -> Samples:
        """`stop`, or samples that give way or return. Without frames, the way back is not known to be clear."""
        samples = self._avoidance.review_stop(prediction, constraints, start, stop)
        if samples is not stop and self.hover_position is None:
            self.hover_position = stop[-1, POSITION]
        if self.hover_position is None:
            return samples
        if samples is not stop or not has_frames or not _is_clear(prediction, np.array([self.hover_position])):
            self._conflict_time = now
        clear_time = abs(now - self._conflict_time)
        if clear_time < RETURN_DELAY:
            return samples
        if clear_time > RETURN_TIMEOUT or norm(self.hover_position - start.position) < TARGET_TOLERANCE:
            self.hover_position = None
            return stop
        move = plan_checked_move(self._planner, constraints, start, self.hover_position, RETURN_SPEED)
        return move if move is not None and _is_clear(prediction, move) else stop


def _is_clear(prediction: Prediction | None, samples: Samples) -> bool:
    return prediction is None or compute_min_margin(prediction, samples, PREDICTION_HORIZON) >= RETURN_MARGIN

"""Keeps the vehicle behind a moving obstacle that is heading for the vehicle's own goal.

An overtaken obstacle is out of view. The vehicle would descend or turn into its lane blindly, and then stop there.
"""

import math

import numpy as np

from jmod2_planner.common.arrays import Position
from jmod2_planner.trajectory.prediction import COST_MARGIN, Prediction

MIN_LEADER_SPEED = 0.6  # m/s; the direction of a slower track is unreliable
MAX_ARRIVAL_TIME = 45.0  # s; an obstacle that reaches the goal later than that is overtaken
DIRECTION_ERROR = math.radians(12)  # of a track's velocity, by which its lane widens
MAX_COURSE_ANGLE = math.radians(40)  # between that velocity and the direction from the vehicle to the goal
MIN_GAP = 5.5  # m behind the obstacle
GAP_PER_HEIGHT = 2.5  # m for each metre above its base, so that its contact with the ground stays in view
GAP_GAIN = 0.6  # m/s for each metre by which the gap is longer
MIN_FOLLOWING_SPEED = 0.5  # m/s


def compute_following_speed(prediction: Prediction | None, position: Position, goal: Position) -> float:
    """The speed limit [m/s] at `position`. Infinite unless `goal` is in the lane of an obstacle on that course."""
    if prediction is None:
        return math.inf
    centres = prediction.positions + prediction.age * prediction.velocities
    speeds = np.linalg.norm(prediction.velocities[:, :2], axis=1)
    directions = prediction.velocities[:, :2] / (speeds[:, None] + 1e-9)
    normals = directions[:, ::-1] * (-1, 1)
    half_lengths, half_widths = (prediction.half_extents[:, :2] * np.abs([directions, normals])).sum(axis=2)
    goal_ahead, goal_left = ((goal - centres)[:, :2] * [directions, normals]).sum(axis=2)
    course = (goal - position)[:2]
    course_ahead = directions @ course
    margin = prediction.clearance + COST_MARGIN
    is_leader = (
        (speeds > MIN_LEADER_SPEED)
        & (course_ahead > math.cos(MAX_COURSE_ANGLE) * math.hypot(*course))
        & (goal_ahead > -half_lengths)
        & (goal_ahead < MAX_ARRIVAL_TIME * speeds)
        & (np.abs(goal_left) < half_widths + margin + math.tan(DIRECTION_ERROR) * goal_ahead)
        & (np.abs(goal[2] - centres[:, 2]) < prediction.half_extents[:, 2] + prediction.clearance)
        & (course_ahead - goal_ahead > -half_lengths)  # Slowing down would not help once it has been overtaken.
    )
    gaps = course_ahead - goal_ahead - half_lengths
    required_gaps = np.maximum(GAP_PER_HEIGHT * (position[2] - centres[:, 2] + prediction.half_extents[:, 2]), MIN_GAP)
    limits = speeds + GAP_GAIN * (gaps - required_gaps)
    return max(float(limits.min(initial=math.inf, where=is_leader)), MIN_FOLLOWING_SPEED)

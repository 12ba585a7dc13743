"""Decides whether the vehicle has reached a goal."""

from dataclasses import dataclass

from jmod2_planner.common.arrays import Position, norm
from jmod2_planner.common.setpoint import Setpoint


@dataclass(frozen=True)
class GoalChecker:
    position_tolerance: float  # m
    speed_tolerance: float = 0.3  # m/s

    def is_slow(self, measured: Setpoint) -> bool:
        return norm(measured.velocity) < self.speed_tolerance

    def is_reached(self, measured: Setpoint, goal: Position) -> bool:
        return self.is_slow(measured) and norm(measured.position - goal) < self.position_tolerance

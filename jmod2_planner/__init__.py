"""Occupancy mapping, planning and the navigation executive. Independent of images and ROS."""

from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError, Error, InputError, ModelError, NavigationError, OutputError
from jmod2_planner.common.field_of_view import FieldOfView
from jmod2_planner.common.moving_obstacles import MovingObstacles
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.executive import NavigationExecutive
from jmod2_planner.executive.state_machine import Transition
from jmod2_planner.executive.status import Reason, Status
from jmod2_planner.mapping.config import MappingConfig
from jmod2_planner.mapping.occupancy import OccupancyMap
from jmod2_planner.mapping.scan import MapUpdate, Scan
from jmod2_planner.planning.offline_planner import Route, plan_route
from jmod2_planner.trajectory.limits import AutopilotLimits, PlannerConfig
from jmod2_planner.trajectory.odometry_monitor import State
from jmod2_planner.trajectory.samples import Trajectory
from jmod2_planner.trajectory.tracker import TrajectoryTracker

__all__ = [
    "AutopilotLimits",
    "ConfigModel",
    "ConfigurationError",
    "Error",
    "FieldOfView",
    "InputError",
    "MapUpdate",
    "MappingConfig",
    "ModelError",
    "MovingObstacles",
    "NavigationError",
    "NavigationExecutive",
    "OccupancyMap",
    "OutputError",
    "PlannerConfig",
    "Reason",
    "Route",
    "Scan",
    "Setpoint",
    "State",
    "Status",
    "Trajectory",
    "TrajectoryTracker",
    "Transition",
    "plan_route",
]

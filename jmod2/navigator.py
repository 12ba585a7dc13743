"""Perception, mapping and planning in one process."""

import math
from collections.abc import Callable, Iterable
from numbers import Real

import numpy as np

from jmod2.config import Config
from jmod2.geometry.camera import Camera
from jmod2.kernel_loading import load_kernels
from jmod2.perception.pipeline import Perception, View
from jmod2_planner import (
    AutopilotLimits,
    FieldOfView,
    InputError,
    MapUpdate,
    NavigationExecutive,
    OccupancyMap,
    Reason,
    Setpoint,
    State,
    Status,
    Transition,
)
from jmod2_planner.common.arrays import Array, Polyline, Vector
from jmod2_planner.trajectory.tracker import limit_position_error

NOMINAL_STEP = 0.02  # s that a call of `step` without a valid time is assumed to last


class Navigator:
    """Takes frames and odometry, and returns setpoints that lead to a goal without a collision."""

    def __init__(self, camera: Camera, config: Config | None = None) -> None:
        self.perception = Perception(camera, config)
        self.config = config or Config()
        self.map = OccupancyMap(self.config.mapping.resolution)
        self.pilot = NavigationExecutive(self.config.planner, self.map.resolution)
        self.on_map_update: Callable[[MapUpdate], object] = lambda update: None
        self._has_field_of_view = False
        self._step_time: float | None = None
        load_kernels()

    def observe(self, image: Array, camera_pose: Array, stamp: float) -> View:
        """Process a frame, with the pose of the optical frame at `stamp`, when it was exposed."""
        if not (isinstance(stamp, Real) and np.shape(camera_pose) == (4, 4)):
            raise InputError(
                f"A frame needs a 4×4 camera_pose and a stamp in seconds, not {camera_pose!r} and {stamp!r}."
            )
        if not (np.isfinite(camera_pose).all() and self.pilot.odometry.covers_stamp(stamp)):
            return self.perception.observe(image, None, stamp)
        view = self.perception.observe(image, camera_pose, stamp)
        camera_pose = np.asarray(camera_pose)
        if not self._has_field_of_view:
            self.pilot.set_field_of_view(FieldOfView.from_camera(view.camera, camera_pose))
            self._has_field_of_view = True
        mapping = self.config.mapping
        update = self.map.integrate_scan(view.scan.transform(camera_pose), mapping.max_range, mapping.min_range)
        self._apply_map_update(update)
        if view.moving_obstacles is not None:
            self.pilot.update_moving_obstacles(view.moving_obstacles)
        return view

    def step(self, state: State, now: float) -> Setpoint:
        """The setpoint for the time `now`. It is always safe to follow. Only the first call can raise `Error`."""
        if isinstance(now, Real) and math.isfinite(now):
            if reset := self.pilot.add_state(state, now):
                self.pilot.ground += float(reset.translation[2])
                self.perception.report_odometry_reset(reset.stamp)
        elif self._step_time is None:
            raise InputError(f"now must be a finite number of seconds, not {now!r}.")
        else:
            now = self._step_time + NOMINAL_STEP  # The state has no valid time, so odometry times out.
        trajectory = self.pilot.update_trajectory(now, state.engaged)
        self._step_time = now
        if self.pilot.map_sync.needs_new_map:
            self.perception.discard_frames()
            self.map = OccupancyMap(self.map.resolution)
            self._apply_map_update(self.map.create_snapshot())
        return limit_position_error(trajectory.sample(now), self.pilot.odometry.predict_state(now))

    def _apply_map_update(self, update: MapUpdate) -> None:
        self.pilot.apply_map_update(update)
        self.on_map_update(update)

    def set_autopilot_limits(self, limits: AutopilotLimits) -> None:
        """Keep trajectories within `limits`, as well as within the parameters."""
        self.pilot.set_limits(self.pilot.config, limits)

    def set_goal(self, goal: Vector) -> None:
        self.pilot.set_waypoints([goal])

    def set_waypoints(self, waypoints: Iterable[Vector]) -> None:
        self.pilot.set_waypoints(waypoints)

    def cancel(self) -> None:
        """Cancel the mission and stop."""
        self.pilot.set_waypoints([])

    @property
    def status(self) -> Status:
        return self.pilot.status

    @property
    def reason(self) -> Reason:
        """Why the vehicle holds, or why it failed."""
        return self.pilot.reason

    @property
    def recovery(self) -> str:
        """The name of the active recovery, or an empty string."""
        return self.pilot.recovery

    @property
    def transitions(self) -> list[Transition]:
        """The executive's most recent transitions, oldest first."""
        return self.pilot.transitions

    @property
    def path(self) -> Polyline:
        """The vertices from the vehicle to the next waypoint, N×3."""
        return self.pilot.path

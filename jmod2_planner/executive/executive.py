"""The navigation executive: it turns each control cycle into one event of the mission's state machine."""

from collections.abc import Iterable

import numpy as np

from jmod2_planner.common.arrays import Polyline, Position, Samples, Vector, norm, validate_vector
from jmod2_planner.common.errors import InputError, NavigationError
from jmod2_planner.common.field_of_view import REFERENCE_FIELD_OF_VIEW, FieldOfView
from jmod2_planner.common.moving_obstacles import MovingObstacles
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.avoidance import MovingObstacleAvoidance
from jmod2_planner.executive.envelope import FlightEnvelope
from jmod2_planner.executive.give_way import GiveWay
from jmod2_planner.executive.goal_checker import GoalChecker
from jmod2_planner.executive.ground_estimator import GroundEstimator
from jmod2_planner.executive.map_synchronizer import MapSynchronizer
from jmod2_planner.executive.motion_planner import COST_MARGIN, MotionPlanner
from jmod2_planner.executive.progress import ProgressChecker
from jmod2_planner.executive.recovery import PlanningCycle
from jmod2_planner.executive.recovery_manager import RecoveryManager
from jmod2_planner.executive.state_machine import ACTIVE_STATES, Event, MissionState, MissionStateMachine, Transition
from jmod2_planner.executive.status import Reason, Status
from jmod2_planner.executive.track_buffer import TrackBuffer
from jmod2_planner.executive.waypoints import WaypointQueue
from jmod2_planner.mapping.scan import MapUpdate
from jmod2_planner.mapping.voxel_hash import check_coordinate_range, compute_max_coordinate
from jmod2_planner.planning.global_planner import PathSearch, find_nearest_safe_point
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.rrt_connect import search_rrt_connect
from jmod2_planner.trajectory.disturbance import DisturbanceEstimator
from jmod2_planner.trajectory.following import compute_following_speed
from jmod2_planner.trajectory.limits import AutopilotLimits, MotionLimits, PlannerConfig, reserve_acceleration
from jmod2_planner.trajectory.odometry_monitor import FrameReset, OdometryMonitor, State
from jmod2_planner.trajectory.samples import Trajectory
from jmod2_planner.trajectory.tracking_error import TrackingMonitor, limit_lag

REPLAN_PERIOD = 0.15  # s
MAX_CYCLE_INTERVAL = 1.0  # s; after a longer one the planner has stalled, which does not count as a lack of progress
REST_SPEED = 0.02  # m/s
MAX_CORRECTION_RATIO = 0.5  # of the padding; a larger odometry correction invalidates the map


class NavigationExecutive:
    """Flies to waypoints. `ground` is the take-off height [m], from which altitudes count. The caller owns it."""

    def __init__(self, config: PlannerConfig, resolution: float, search: PathSearch = search_rrt_connect) -> None:
        self.ground = 0.0
        self.config = config
        self.autopilot_limits = AutopilotLimits()
        self.field_of_view = REFERENCE_FIELD_OF_VIEW
        self.odometry = OdometryMonitor(compute_max_coordinate(resolution))
        self.waypoints = WaypointQueue()
        self.map_sync = MapSynchronizer(resolution, config.padding + COST_MARGIN)
        self.state_machine = MissionStateMachine()
        self._tracks = TrackBuffer()
        self._goal_checker = GoalChecker(config.goal_tolerance)
        self._ground_estimator = GroundEstimator()
        self._progress = ProgressChecker()
        self._tracking = TrackingMonitor()
        self._disturbance = DisturbanceEstimator()
        self._recoveries = RecoveryManager()
        self._planner = MotionPlanner(config, self.map_sync, search)
        self._avoidance = MovingObstacleAvoidance(self._planner)
        self._give_way = GiveWay(self._planner, self._avoidance)
        self._trajectory: Trajectory | None = None
        self._needs_replan = False
        self._now = 0.0

    @property
    def status(self) -> Status:
        return self.state_machine.status

    @property
    def reason(self) -> Reason:
        return self.state_machine.reason

    @property
    def recovery(self) -> str:
        """The name of the active recovery, or an empty string."""
        return self.state_machine.recovery if self._give_way.hover_position is None else self._give_way.name

    @property
    def moving_obstacles(self) -> MovingObstacles:
        """The latest tracks."""
        return self._tracks.obstacles

    @property
    def transitions(self) -> list[Transition]:
        """The most recent transitions, oldest first."""
        return list(self.state_machine.transitions)

    @property
    def summary(self) -> str:
        """The status, and after a colon the reason if there is one."""
        return f"{self.status}: {self.reason}".removesuffix(": ")

    @property
    def path(self) -> Polyline:
        """The vertices from the vehicle to the next waypoint, N×3."""
        return self._planner.global_planner.path

    @property
    def motion_limits(self) -> MotionLimits:
        """The active limits."""
        return self._planner.generator.limits

    @property
    def is_resumable(self) -> bool:
        """Whether a restarted planner could continue with these waypoints and this map."""
        return self.map_sync.is_valid and self.state_machine.state is not MissionState.ABORTING

    def set_waypoints(self, waypoints: Iterable[Vector]) -> None:
        points = np.array([validate_vector(point, "goal", NavigationError) for point in waypoints]).reshape(-1, 3)
        for point in points:
            check_coordinate_range(point, self.map_sync.distance_field.resolution, "goal", NavigationError)
        if self.waypoints.submit_request(points, self._now):
            self._emit_event(Event.MISSION_STARTED if len(points) else Event.MISSION_CANCELED)
            self._start_leg()

    def set_limits(self, config: PlannerConfig, autopilot_limits: AutopilotLimits) -> None:
        """Change the limits, also in flight."""
        self.map_sync.configure_field(config.padding + COST_MARGIN, autopilot_limits.fence.boundaries)
        self.config = config
        self.autopilot_limits = autopilot_limits
        self._goal_checker = GoalChecker(config.goal_tolerance)
        max_jerk = min(autopilot_limits.max_jerk, self._tracking.max_jerk)
        trackable_limits = autopilot_limits.model_copy(update={"max_jerk": max_jerk})
        reserve = self._disturbance.acceleration_reserve
        self._planner.set_limits(config, reserve_acceleration(config, trackable_limits, reserve), self.field_of_view)
        self._needs_replan = True

    def set_field_of_view(self, field_of_view: FieldOfView) -> None:
        """Keep the direction of flight within the camera's view."""
        self.field_of_view = field_of_view
        self.set_limits(self.config, self.autopilot_limits)

    def apply_map_update(self, update: MapUpdate) -> None:
        self.map_sync.apply_update(update)
        if update.is_snapshot:
            self.odometry.max_coordinate = compute_max_coordinate(update.resolution)
        if self.map_sync.is_synchronized:
            self._recoveries.apply_map_update(update)
        self._needs_replan = True

    def update_moving_obstacles(self, obstacles: MovingObstacles) -> None:
        """Replace all tracks. Call it for every frame, also with none."""
        self._needs_replan |= self._tracks.replace_obstacles(obstacles)

    def add_state(self, state: State, now: float) -> FrameReset | None:
        """Take the next odometry sample, and return the reset that it shows, if any."""
        reset = self.odometry.add_sample(state, now, self._trajectory)
        if state.thrust_axis is not None and not self.odometry.fault:
            self._disturbance.add_tilt(state.thrust_axis, np.array(state.velocity, float), self.odometry.stamp)
        if reset is None:
            return None
        if reset.is_large or norm(reset.translation) > MAX_CORRECTION_RATIO * self.config.padding:
            self._stop_for_reset(now)
            self.invalidate_map(now, abort_mission=reset.is_large)
        self.map_sync.apply_frame_reset(reset)
        self._ground_estimator.apply_frame_reset(reset)
        self._tracks.apply_frame_reset(reset)
        self._give_way.apply_frame_reset(reset)
        self._trajectory = self._trajectory and reset.transform_trajectory(self._trajectory)
        self._needs_replan = True
        return reset

    def invalidate_map(self, now: float, abort_mission: bool) -> None:
        """Respond to an odometry reset: hold until the map has been replaced, or fail the mission."""
        self.map_sync.invalidate_map(now)
        if self._trajectory:
            self._ground_estimator.move_anchor(self._trajectory.positions[-1])
        self._planner.global_planner.clear_path()
        event = Event.ABORT_REQUIRED if abort_mission else Event.HOLD_REQUIRED
        self.state_machine.handle_event(event, now, Reason.ODOMETRY_JUMPED)

    def update_trajectory(self, now: float, is_engaged: bool) -> Trajectory:
        """The trajectory to follow. It is the same object until there is a reason for a new one."""
        if abs(now - self._now) > MAX_CYCLE_INTERVAL:
            self._progress = ProgressChecker()
        self._now = now
        measured = self.odometry.predict_state(now)
        previous = self._trajectory
        if measured is not None and (previous is None or not is_engaged or now < previous.stamp):
            start = measured
        elif previous is None:
            cause = self.odometry.fault or "it has timed out"
            raise InputError(f"There is no position to hold: the first state is invalid, because {cause}.")
        else:
            reference = previous.sample(now)
            start = limit_lag(reference, measured) if measured else reference
            if start is reference and self._is_current(previous):
                return previous
        self.map_sync.update_engagement(start.position, is_engaged, self.config.free_start_radius)
        if measured is not None:
            if self._tracking.detect_rejected_reference(start, measured, now):
                start = measured
                self._trajectory = None
            self._monitor_tracking(start, measured)
            self.map_sync.update_reset_timer(now)
        self._trajectory = Trajectory.from_samples(now, self._run_cycle(start, measured, is_engaged))
        self.odometry.record_trajectory(self._trajectory)
        self._needs_replan = not is_engaged
        return self._trajectory

    def _monitor_tracking(self, reference: Setpoint, measured: Setpoint) -> None:
        """Lower the limits to what the vehicle can track."""
        self._tracking.update_error(reference, measured)
        self._disturbance.add_tracking_error(reference, measured, self._now)
        is_jerk_limited = self._tracking.detect_jerk_limit(reference, measured, self._now - self.odometry.stamp)
        if self._disturbance.update_reserve() or is_jerk_limited:
            self.set_limits(self.config, self.autopilot_limits)

    def _run_cycle(self, start: Setpoint, measured: Setpoint | None, is_engaged: bool) -> Samples:
        """Hold, navigate or stop. Returns the samples of the next trajectory."""
        envelope = self._compute_envelope(start)
        if self.state_machine.state in ACTIVE_STATES:
            hold_reason = self._get_hold_reason(envelope, measured, is_engaged)
            if measured is None or hold_reason is not Reason.NONE:
                self._emit_event(Event.HOLD_REQUIRED, hold_reason)
                self._progress = ProgressChecker()
            elif self._tracking.is_displaced:
                start = self._await_vehicle(start, measured)
            elif (samples := self._navigate_to_waypoint(envelope, start, measured)) is not None:
                self._give_way.hover_position = None
                return samples
        is_stopped = not is_engaged or norm(start.velocity) < REST_SPEED
        if self.state_machine.state is MissionState.ABORTING and is_stopped:
            self._end_mission(Event.STOPPED)
        if is_engaged and self.map_sync.is_valid:
            return self._plan_hover(envelope, start, measured)
        self._give_way.cancel()
        return self._planner.generator.plan_braking(start)

    def _plan_hover(self, envelope: FlightEnvelope, start: Setpoint, measured: Setpoint | None) -> Samples:
        """Stop, and give way to moving obstacles if the vehicle may move."""
        constraints = self._compute_constraints(envelope, start)
        stop = self._planner.plan_stop(constraints, start, self._trajectory, self._now)
        prediction = self._tracks.create_prediction(self._now, self.config.padding)
        if prediction is None and not self._give_way.is_active:
            return stop
        hold_reason = self._get_hold_reason(envelope, measured, is_engaged=True)
        if hold_reason not in (Reason.NONE, Reason.NO_FRAMES) or self._tracking.is_displaced:
            self._give_way.cancel()
            return stop
        return self._give_way.review_hover(prediction, constraints, start, stop, hold_reason is Reason.NONE, self._now)

    def _get_hold_reason(self, envelope: FlightEnvelope, measured: Setpoint | None, is_engaged: bool) -> Reason:
        if not is_engaged:
            return Reason.NOT_ENGAGED
        if measured is None:
            return Reason.NO_ODOMETRY
        if not self.map_sync.is_valid:
            return Reason.ODOMETRY_JUMPED
        if (violation := envelope.get_violation(measured.position)) is not Reason.NONE:
            return violation
        return self.map_sync.get_hold_reason(self._now)

    def _await_vehicle(self, start: Setpoint, measured: Setpoint) -> Setpoint:
        """Hold until the vehicle is back at the reference. If it does not return, fail and hold where it is."""
        self._progress.is_paused = False
        self._progress.update_timers(measured.position, self.waypoints.points[0], self._now)
        if self._progress.has_timed_out(self.motion_limits.speed):
            self._emit_event(Event.ABORT_REQUIRED, Reason.STUCK)
            return measured
        self._emit_event(Event.HOLD_REQUIRED, Reason.TRACKING_ERROR)
        return start

    def _navigate_to_waypoint(self, envelope: FlightEnvelope, start: Setpoint, measured: Setpoint) -> Samples | None:
        """Samples towards the next waypoint, or None if the vehicle is to stop."""
        if self.waypoints.drop_reached(measured.position, self._goal_checker.position_tolerance):
            self._start_leg()
        goal = self.waypoints.points[0]
        if self._goal_checker.is_reached(measured, goal):
            self._end_mission(Event.GOAL_REACHED)
            return None
        if not envelope.fence.allows_position(goal):
            self._emit_event(Event.ABORT_REQUIRED, Reason.GOAL_OUTSIDE_LIMITS)
            return None
        cycle = self._begin_cycle(envelope, start, measured, goal)
        self._recoveries.prepare_search(cycle)
        cycle.has_path = self._planner.update_path(
            cycle.constraints, start, cycle.target, cycle.viewpoint, cycle.is_slow, cycle.is_stalled, cycle.now
        )
        cycle.lacks_ground = cycle.is_slow and envelope.lacks_ground(self.path, self.config.padding)
        self._recoveries.review_path(cycle)
        if (failure := self._get_failure_reason(cycle)) is not Reason.NONE:
            self._emit_event(Event.ABORT_REQUIRED, failure)
            return None
        speed = self._tracking.limit_speed(self.map_sync.limit_speed(self.motion_limits.speed, cycle.now))
        prediction = self._tracks.create_prediction(cycle.now, self.config.padding)
        speed = min(speed, compute_following_speed(prediction, start.position, goal))
        if cycle.has_path:
            cycle.samples = self._planner.follow_path(cycle.constraints, start, speed, self._trajectory, cycle.now)
        nominal_samples = cycle.samples
        self._recoveries.review_trajectory(cycle)
        is_waiting = self._avoidance.review_cycle(prediction, cycle, cycle.samples is nominal_samples, speed)
        self._progress.is_paused = is_waiting
        reason = Reason.NO_GROUND if cycle.lacks_ground else Reason.NONE if cycle.has_path else Reason.NO_PATH
        if is_waiting:
            self._emit_event(Event.HOLD_REQUIRED, Reason.MOVING_OBSTACLE)
        elif recovery := self._recoveries.get_active_name():
            self.state_machine.handle_event(Event.RECOVERY_REQUIRED, cycle.now, reason, recovery)
        else:
            self._emit_event(Event.PATH_AVAILABLE if reason is Reason.NONE else Event.HOLD_REQUIRED, reason)
        return cycle.samples

    def _begin_cycle(
        self, envelope: FlightEnvelope, start: Setpoint, measured: Setpoint, goal: Position
    ) -> PlanningCycle:
        constraints = self._compute_constraints(envelope, start)
        target = find_nearest_safe_point(self.map_sync.distance_field, constraints, envelope.clip_goal(goal))
        self._progress.update_timers(measured.position, target, self._now)
        return PlanningCycle(
            now=self._now,
            planner=self._planner,
            progress=self._progress,
            envelope=envelope,
            constraints=constraints,
            start=start,
            goal=goal,
            target=target,
            previous_path=self.path,
            previous_trajectory=self._trajectory,
            is_slow=self._goal_checker.is_slow(measured),
            is_at_target=self._goal_checker.is_reached(measured, target),
        )

    def _get_failure_reason(self, cycle: PlanningCycle) -> Reason:
        if cycle.failure is not Reason.NONE or not self._progress.has_timed_out(self.motion_limits.speed):
            return cycle.failure
        if cycle.lacks_ground:
            return Reason.NO_GROUND
        return Reason.STUCK if cycle.has_path and self._planner.is_path_clear(cycle.constraints) else Reason.NO_PATH

    def _is_current(self, trajectory: Trajectory) -> bool:
        age = self._now - trajectory.stamp
        if not self.map_sync.is_valid and age < trajectory.times[-1]:
            return True  # This stop was checked against the old map, and no new one could be.
        return not self._needs_replan and 0 <= age < REPLAN_PERIOD

    def _stop_for_reset(self, now: float) -> None:
        """Plan a stop on the old map while it is still there, and retain the obstacles around its end."""
        if self._trajectory and self.map_sync.is_valid:
            start = self._trajectory.sample(now)
            constraints = self._compute_constraints(self._compute_envelope(start), start)
            samples = self._planner.plan_stop(constraints, start, self._trajectory, now)
            self._trajectory = Trajectory.from_samples(now, samples)
            self.map_sync.retain_obstacles(self._trajectory.positions[-1], now)

    def _compute_envelope(self, start: Setpoint) -> FlightEnvelope:
        if self.config.altitude_reference == "terrain":
            terrain = self._ground_estimator.update_grid(self.map_sync, start.position, self.ground)
            return FlightEnvelope.from_limits(self.config, self.autopilot_limits.fence, terrain)
        return FlightEnvelope.from_limits(self.config, self.autopilot_limits.fence, self.ground)

    def _compute_constraints(self, envelope: FlightEnvelope, start: Setpoint) -> PathConstraints:
        return self._recoveries.adjust_constraints(self._planner.compute_constraints(envelope, start))

    def _emit_event(self, event: Event, reason: Reason = Reason.NONE) -> None:
        self.state_machine.handle_event(event, self._now, reason)

    def _start_leg(self) -> None:
        self._progress = ProgressChecker()
        self._planner.global_planner.clear_path()
        self._recoveries.start_leg()
        self._needs_replan = True

    def _end_mission(self, event: Event) -> None:
        self._emit_event(event)
        self.waypoints.clear()
        self._start_leg()

"""One simulated flight of the stack in this process, and the result of any simulated flight."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jmod2.config import Config
from jmod2.navigator import Navigator
from jmod2.perception.pipeline import View
from jmod2.sim.course import describe_endpoint, find_ground_height, format_position
from jmod2.sim.scene import World
from jmod2.sim.sensor import CAMERA
from jmod2.sim.simulation import CameraFrame, Scenario, Simulation
from jmod2.sim.vehicle import STEP
from jmod2.visualization.flight_video import open_simulation_video
from jmod2.visualization.rerun_target import RerunTarget, open_logger
from jmod2_planner import PlannerConfig, Setpoint, Status, Transition
from jmod2_planner.common.errors import ConfigurationError

MAX_REST_SPEED = 0.1  # m/s
ALTITUDE_TOLERANCE = 1e-3  # m; the rounding error of the height of a site's ground


class FlightResult(Scenario):
    """An entry of `flights.json`. Lengths are in metres, on the true geometry."""

    outcome: str  # arrived, missed, crashed, struck (at rest, by an actor), stuck or failed
    reason: str  # the last that the stack reported
    seconds: float
    distance: float
    top_speed: float
    nearest: float  # from the vehicle's centre to any surface
    nearest_actor: float | None = None  # the same to a walker, a cyclist or a van; None in a world without any
    lowest: float
    highest: float
    strayed: float  # the largest violation of the world's geofence
    goal_error: float | None = None  # from the goal at the end; None in the files of 0.5.0
    holds: dict[str, float]  # seconds for each reason
    frame_ms: float | None  # the stack's CPU time for each frame
    transitions: tuple[Transition, ...] = ()  # of the executive, where it ran in this process


class FlightLogger:
    """Records the stack's status during a flight, and ends the flight once the stack has failed and stopped."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._reason = ""
        self._hold_durations: dict[str, float] = {}

    def record_status(self, status: str, reason: str) -> None:
        """Call once per simulation step."""
        simulation = self._simulation
        self._reason = str(reason)
        if status == Status.HOLDING:
            self._hold_durations[self._reason] = self._hold_durations.get(self._reason, 0) + STEP
        if status == Status.FAILED and np.linalg.norm(simulation.vehicle.velocity) < MAX_REST_SPEED:
            simulation.outcome = simulation.outcome or "failed"

    def make_result(self, frame_ms: float | None = None, transitions: Iterable[Transition] = ()) -> FlightResult:
        simulation = self._simulation
        track = np.array(self._simulation.track)
        step_lengths = np.linalg.norm(np.diff(track, axis=0), axis=1)
        geofence_violations = np.maximum(simulation.world.bounds[0] - track, track - simulation.world.bounds[1])[:, :2]
        altitudes = simulation.world.compute_altitudes(track)
        return FlightResult(
            **simulation.scenario.model_dump(include=set(Scenario.model_fields)),
            outcome=simulation.outcome,
            reason=self._reason,
            seconds=round(len(step_lengths) * STEP, 2),
            distance=round(step_lengths.sum(), 2),
            top_speed=round(step_lengths.max() / STEP, 2),
            nearest=round(simulation.min_clearance, 3),
            nearest_actor=round(simulation.min_actor_clearance, 3) if simulation.world.actors else None,
            lowest=round(altitudes.min(), 2),
            highest=round(altitudes.max(), 2),
            strayed=round(max(geofence_violations.max(), 0), 2) if simulation.world.has_geofence else 0,
            goal_error=round(simulation.goal_error, 2),
            holds={reason: round(seconds, 2) for reason, seconds in self._hold_durations.items()},
            frame_ms=frame_ms,
            transitions=tuple(replace(transition, time=round(transition.time, 2)) for transition in transitions),
        )


def apply_geofence(config: Config, world: World) -> Config:
    """`config` with its geofence in the world's frame, and within the world's own if it has one."""
    if not world.has_geofence:
        return config
    fence = world.bounds[:, :2]
    if config.planner.geofence != PlannerConfig().geofence:
        fence = np.clip(np.reshape(config.planner.geofence, (2, 2)) - world.origin[:2], *fence)
        if (fence[0] >= fence[1]).any():
            raise ConfigurationError(f"The geofence {list(config.planner.geofence)} does not overlap the world.")
    return config.with_values(planner={"geofence": fence.ravel().tolist()})


def configure_flight(config: Config, scenario: Scenario, world: World) -> Config:
    """`config` for a flight in `world`. A start or a goal that the scenario sets must be within its limits."""
    config = apply_geofence(config, world)
    limits = config.planner
    for name, position in (("start", world.start), ("goal", world.goal)):
        if getattr(scenario, name) is None:
            continue
        subject = describe_endpoint(world, name, position)
        is_terrain = limits.altitude_reference == "terrain"
        ground_height = find_ground_height(world, position) if is_terrain else 0.0
        if ground_height is None:
            raise ConfigurationError(f"{subject} has no ground below it, which altitude_reference terrain needs.")
        altitude = position[2] - ground_height
        reference = "below it" if is_terrain else "at the start"
        if not limits.min_altitude - ALTITUDE_TOLERANCE <= altitude <= limits.max_altitude + ALTITUDE_TOLERANCE:
            raise ConfigurationError(
                f"{subject} has an altitude of {altitude:.2f} m, counted from the ground {reference} "
                f"(z = {world.origin[2] + ground_height:.2f}). "
                f"The limits are --min-altitude {limits.min_altitude:g} and --max-altitude {limits.max_altitude:g}."
            )
        fence = np.reshape(limits.geofence, (2, 2))
        if (position[:2] < fence[0]).any() or (position[:2] > fence[1]).any():
            corners = " to ".join(map(format_position, fence + world.origin[:2]))
            raise ConfigurationError(f"{subject} is outside the geofence, which spans {corners}.")
    return config


def should_plot(flight: FlightResult, with_video: bool) -> bool:
    return with_video or flight.outcome != "arrived"


class ControlStep(NamedTuple):
    frame: CameraFrame | None  # if one was delivered at this step
    result: View | None  # of `frame`
    cpu_time: float  # s that the navigator took
    setpoint: Setpoint


def run_closed_loop(simulation: Simulation, navigator: Navigator) -> Iterator[ControlStep]:
    """Fly to the world's goal, and yield after each step until the simulation has an outcome."""
    navigator.set_goal(simulation.world.goal)
    firmware = simulation.vehicle.controller.get_firmware()
    if firmware:
        navigator.set_autopilot_limits(firmware.motion_limits)
    while not simulation.outcome:
        frame = simulation.shot()
        start_time = time.thread_time()
        result = navigator.observe(*frame) if frame else None
        setpoint = navigator.step(simulation.state, simulation.vehicle.time)
        cpu_time = time.thread_time() - start_time
        simulation.advance(firmware.encode_setpoint(setpoint).to_setpoint(setpoint) if firmware else setpoint)
        yield ControlStep(frame, result, cpu_time, setpoint)


def run_flight(
    scenario: Scenario,
    config: Config,
    output_directory: Path | None = None,
    with_video: bool = False,
    on_progress: Callable[[float], object] = lambda fraction: None,
    rerun_target: RerunTarget | None = None,
) -> FlightResult:
    """Fly `scenario`. Its video and its plot go to `output_directory`, if they are due."""
    simulation = Simulation(scenario)
    navigator = Navigator(CAMERA, configure_flight(config, scenario, simulation.world))
    logger = FlightLogger(simulation)
    frame_count = 0
    cpu_time = 0.0
    with (
        open_logger(rerun_target, "fly") as rerun_logger,
        open_simulation_video(simulation, output_directory)
        if output_directory and with_video
        else nullcontext() as add_frame,
    ):
        if rerun_logger:
            navigator.on_map_update = rerun_logger.queue_map_update
        for frame, result, step_cpu_time, setpoint in run_closed_loop(simulation, navigator):
            if rerun_logger:
                rerun_logger.set_time(simulation.vehicle.time)
                rerun_logger.log_control_step(navigator.pilot, simulation.state, setpoint)
                if frame and result:
                    rerun_logger.log_frame(frame.image, frame.camera_pose, result)
            frame_count += bool(frame)
            cpu_time += step_cpu_time
            logger.record_status(navigator.status, navigator.reason)
            if frame and result:
                on_progress(simulation.progress)
                if add_frame:
                    status = navigator.pilot.summary
                    add_frame(
                        frame.image,
                        result.depth,
                        result.obstacles,
                        navigator.map.get_occupied_points(),
                        navigator.path,
                        status,
                    )
    flight = logger.make_result(round(1000 * cpu_time / max(frame_count, 1), 2), navigator.transitions)
    if output_directory and should_plot(flight, with_video):
        from jmod2.visualization.flight_plot import plot_flight  # Matplotlib is slow to import.

        plot_flight(simulation, navigator.map.get_occupied_points(), output_directory)
    return flight

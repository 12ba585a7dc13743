"""One flight's world, vehicle and camera, and its outcome."""

import math
from collections import deque
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from jmod2.geometry.array_types import Image, Pose
from jmod2.geometry.poses import OPTICAL_TO_BODY, interpolate_poses, make_pose
from jmod2.sim.course import check_generated_course, set_course
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.faults import FaultInjector
from jmod2.sim.render import Renderer
from jmod2.sim.scene import World
from jmod2.sim.sensor import CameraSimulator
from jmod2.sim.site_files import SITE_SUFFIXES
from jmod2.sim.site_world import SiteOptions, make_site_world
from jmod2.sim.textures import Textures
from jmod2.sim.vehicle import DRIFT, RADIUS, SCALE_ERROR, STEP, Vehicle
from jmod2_planner import Setpoint, State
from jmod2_planner.common.arrays import norm
from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError

CAMERA_TO_BODY = make_pose((0.1, 0, 0), OPTICAL_TO_BODY[:3, :3])
ARRIVAL_DISTANCE = 0.5  # m
ARRIVAL_SPEED = 0.5  # m/s
TIME_LIMIT = 300.0  # s
MAX_STRUCK_SPEED = 0.3  # m/s up to which the vehicle counts as at rest when an actor hits it
MAX_ACTOR_CLEARANCE = 10.0  # m; a larger one is reported as this
MIN_GOAL_TOLERANCE = 1.0  # m
GOAL_TOLERANCE_SIGMAS = 4.0  # standard deviations of odometry's ordinary error


class Scenario(ConfigModel):
    """The parameters of a simulated flight, apart from the stack's own configuration."""

    world: str = Field("forest", description="The name of a world, a CSV file of trees, a mesh, a point cloud or a map")
    seed: int = Field(0, ge=0, description="Seeds the world, the lighting and every error")
    camera: str = Field("cheap", description="`cheap`, with errors that are unknown to the stack, or `ideal`")
    fault: str = Field("", description="A failure to inject; empty for none")
    rate: float = Field(10.0, ge=1, le=50, description="Frame rate [Hz]; the period is rounded to a multiple of 20 ms")
    latency: float = Field(0.06, ge=0.04, le=1.5, description="From a frame's stamp to its delivery [s]")
    odometry_noise: float = Field(1.0, ge=0, le=100, description="Multiplies every error of odometry")
    controller: str = Field("generic", description="`generic`, or `ardupilot` or `px4` on its default parameters")
    wind: float = Field(0.0, ge=0, le=15, description="Speed of a steady wind from a seeded direction [m/s]")
    start: tuple[float, float, float] | None = Field(
        None, description="Replaces the world's start; a site needs it [m]"
    )
    goal: tuple[float, float, float] | None = Field(None, description="Replaces the world's goal; a site needs it [m]")
    world_scale: float | None = Field(None, ge=1e-6, le=1e6, description="Metres per unit of a site's file")
    up_axis: Literal["y", "z"] | None = Field(None, description="Of a site's file; by default y for glTF, otherwise z")

    @property
    def steps_per_frame(self) -> int:
        return round(1 / self.rate / STEP)

    def build_world(self, textures: Textures | None = None) -> World:
        path = Path(self.world)
        if path.suffix.lower() in SITE_SUFFIXES:
            if not (self.start and self.goal):
                raise ConfigurationError(f"The world {path} needs --start X Y Z and --goal X Y Z.")
            options = SiteOptions(path.expanduser(), self.start, self.goal, self.world_scale, self.up_axis)
            return make_site_world(options, np.random.default_rng(self.seed), textures or Textures())
        world = make_world(self.world, self.seed, textures)
        if self.world_scale or self.up_axis:
            raise ConfigurationError(f"--world-scale and --up-axis apply to a site's file, not to '{self.world}'.")
        if not (self.start or self.goal):
            return world
        start = np.array(self.start or world.start)
        goal = np.array(self.goal or world.goal)
        check_generated_course(world, start, goal)
        return set_course(world, start, goal)


class CameraFrame(NamedTuple):
    """A frame as it is delivered to the stack."""

    image: Image
    camera_pose: Pose
    stamp: float


def _interpolate_camera_pose(history: deque[Pose], age: float) -> Pose:
    fractional_index = max(len(history) - 1 - age / STEP, 0)
    index = min(int(fractional_index + 1e-9), len(history) - 2)
    return np.asarray(interpolate_poses(history[index], history[index + 1], fractional_index - index) @ CAMERA_TO_BODY)


class Simulation:
    """`outcome` is empty until the flight is over. The stack may see only `shot()` and `state`."""

    def __init__(self, scenario: Scenario, textures: Textures | None = None) -> None:
        lighting_rng, sensor_rng, vehicle_rng, fault_rng, wind_rng = (
            np.random.default_rng([scenario.seed, stream]) for stream in range(1, 6)
        )
        self.scenario = scenario
        self._fault_injector = FaultInjector(scenario.fault, fault_rng)
        self.world = self._fault_injector.prepare_world(scenario.build_world(textures))
        self.renderer = Renderer(self.world, lighting_rng)
        self.sensor = CameraSimulator(scenario.camera, self.renderer, sensor_rng)
        self.vehicle = Vehicle(
            self.world.start, vehicle_rng, scenario.odometry_noise, scenario.controller, self.world.start_yaw
        )
        self._fault_injector.prepare_vehicle(self.vehicle)
        wind_direction = wind_rng.uniform(0, 2 * np.pi)
        self.vehicle.wind = scenario.wind * np.array([np.cos(wind_direction), np.sin(wind_direction), 0])
        self.track = [self.world.start]
        self.min_clearance = self.world.compute_distance(self.world.start)
        self.min_actor_clearance = MAX_ACTOR_CLEARANCE
        self.outcome = ""

    @property
    def state(self) -> State:
        return self._fault_injector.corrupt_state(self.vehicle.state)

    @property
    def has_collided(self) -> bool:
        return self.outcome in ("crashed", "struck")

    @property
    def progress(self) -> float:
        """The fraction of the distance to the goal that has been covered."""
        remaining, total = (np.linalg.norm(self.world.goal - point) for point in (self.track[-1], self.world.start))
        return 1.0 if self.outcome == "arrived" else max(float(1 - remaining / total), 0.0)

    @property
    def goal_error(self) -> float:
        """The true distance from the goal [m], as of the end of the flight once it is over."""
        return norm(self.track[-1] - self.world.goal)

    @property
    def goal_tolerance(self) -> float:
        """The largest `goal_error` [m] that odometry's scale error and drift explain."""
        scale_error = SCALE_ERROR * norm(self.world.goal - self.world.start)
        sigma = math.hypot(scale_error, DRIFT * math.sqrt(self.vehicle.time))
        return MIN_GOAL_TOLERANCE + GOAL_TOLERANCE_SIGMAS * max(self.scenario.odometry_noise, 1) * sigma

    def warm_up(self) -> None:
        """Compile or load the camera's kernels, for a flight that must keep up with the clock."""
        pose = self.vehicle.truth[-1] @ CAMERA_TO_BODY
        CameraSimulator(self.scenario.camera, self.renderer, np.random.default_rng(0)).capture_image(pose, pose, STEP)

    def advance(self, setpoint: Setpoint) -> None:
        vehicle = self.vehicle
        vehicle.advance(setpoint)
        for actor in self.world.actors:
            actor.check_trigger(vehicle.position, vehicle.time)
        self.world.set_time(vehicle.time)
        self._fault_injector.advance(vehicle, self.world)
        if self.outcome:
            return
        self.track.append(vehicle.position)
        self.min_clearance = self.world.compute_distance(vehicle.position, self.min_clearance)
        for actor in self.world.actors:
            self.min_actor_clearance = self.world.compute_distance(
                vehicle.position, self.min_actor_clearance, actor.parts
            )
        is_near_goal = np.linalg.norm(vehicle.state.position - self.world.goal) < ARRIVAL_DISTANCE
        if self.min_actor_clearance < RADIUS and norm(vehicle.velocity) <= MAX_STRUCK_SPEED:
            self.outcome = "struck"
        elif self.min_clearance < RADIUS:
            self.outcome = "crashed"
        elif is_near_goal and np.linalg.norm(vehicle.state.velocity) < ARRIVAL_SPEED:
            self.outcome = "arrived" if self.goal_error <= self.goal_tolerance else "missed"
        elif vehicle.time >= TIME_LIMIT:
            self.outcome = "stuck"

    def shot(self) -> CameraFrame | None:
        """The frame that is delivered at this step, or None."""
        vehicle = self.vehicle
        latency = self.scenario.latency
        step_count = round(self.vehicle.time / STEP)
        if vehicle.time <= latency or step_count % self.scenario.steps_per_frame:
            return None
        stamp = vehicle.time - latency
        interval = STEP / 4
        self.world.set_time(stamp + self.sensor.clock_offset)
        captured = self.sensor.capture_image(self._get_exposure_pose(0), self._get_exposure_pose(interval), interval)
        self.world.set_time(vehicle.time)
        image = self._fault_injector.corrupt_image(captured, stamp)
        pose = self._fault_injector.corrupt_pose(_interpolate_camera_pose(vehicle.estimate, latency), stamp)
        return None if image is None else CameraFrame(image, pose, stamp)

    def _get_exposure_pose(self, extra_age: float) -> Pose:
        return _interpolate_camera_pose(
            self.vehicle.truth, self.scenario.latency - self.sensor.clock_offset + extra_age
        )

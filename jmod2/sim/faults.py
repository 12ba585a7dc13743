"""Fault injection. A stand precedes the flight, and the other faults begin during it."""

import math
from dataclasses import replace

import cv2
import numpy as np

from jmod2.geometry.array_types import Direction, Image, Pose
from jmod2.sim.scene import Scene, World
from jmod2.sim.textures import Textures
from jmod2.sim.vehicle import STEP, Vehicle
from jmod2_planner import State
from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.errors import ConfigurationError, suggest_name

STAND_FAULTS = "stand", "stand_wander"
FAULTS = (
    *("silent", "frozen", "frozen_overlay", "black", "blinded"),
    *("odometry_stops", "odometry_nan", "odometry_jumps", "odometry_resets"),
    *("odometry_restarts", "odometry_corrects"),
    "intruder",
    *STAND_FAULTS,
)
MIN_START_TIME = 3.0  # s
MAX_START_TIME = 7.0  # s
DURATION = 4.0  # s
# The intruder enters from the side, stands on the vehicle's course until the fault ends, and leaves on the other side.
INTRUDER_DISTANCE = 14.0  # m ahead of the vehicle when the fault begins
INTRUDER_OFFSET = 2.0  # m to the side at first
INTRUDER_SPEED = 1.5  # m/s
INTRUDER_EXIT_DURATION = 4.0  # s
INTRUDER_RADIUS = 0.4  # m
INTRUDER_HEIGHT = 4.0  # m
OVERLAY_NOISE = 3.0  # grey levels
OVERLAY_JPEG_QUALITY = 60
RESTART_DROPOUT = 0.6  # s
CORRECTION_DISTANCE = 0.2  # m
CORRECTION_YAW = math.radians(2)
STAND_DURATION = 30.0  # s
WALL_DISTANCE = 2.5  # m from the vehicle's centre
WALL_SIZE = 0.4, 8.0, 7.0  # m
STAND_DRIFT = 0.5  # m by which odometry is off at the end of the stand


def disguise_frozen_image(image: Image, time: float, rng: np.random.Generator) -> Image:
    """`image` as a stalled video link delivers it at `time` [s]: under a running clock, noisy and recompressed."""
    noisy = np.clip(image + rng.normal(0, OVERLAY_NOISE, image.shape), 0, 255).astype(np.uint8)
    cv2.putText(noisy, f"12:{time // 60:02.0f}:{time % 60:06.3f}", (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
    encoded = cv2.imencode(".jpg", noisy[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, OVERLAY_JPEG_QUALITY])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


class FaultInjector:
    """Corrupts the sensor data that reaches the stack. With an empty `name`, it changes nothing."""

    def __init__(self, name: str, rng: np.random.Generator) -> None:
        if name and name not in FAULTS:
            raise ConfigurationError(f"Unknown fault '{name}'. {suggest_name(name, FAULTS)}")
        self._name = name
        self._rng = rng
        self._start_time = rng.uniform(MIN_START_TIME, MAX_START_TIME)
        self._active_fault = ""
        self._last_image = np.zeros(0)
        self._last_pose = np.eye(4)
        self._last_state: State | None = None
        self._intruder_stop = np.zeros(3)
        self._intruder_side = np.zeros(3)
        self._dropout_start = math.inf  # s; of a restarting odometry
        self._dropout_end = math.inf
        self._drift_steps = self._draw_drift_steps() if name == "stand_wander" else np.empty((0, 3))

    def prepare_world(self, world: World) -> World:
        """`world` with the fault's object as its last part: the wall, or the intruder, initially underground."""
        if self._name not in ("intruder", *STAND_FAULTS):
            return world
        scene = Scene(self._rng, Textures())
        if self._name == "intruder":
            scene.add_ellipsoid(
                np.array([0, 0, -100.0]), INTRUDER_RADIUS, INTRUDER_HEIGHT, scene.add_material("thing", 1.5)
            )
        else:
            heading = np.array([math.cos(world.start_yaw), math.sin(world.start_yaw), 0])
            base = world.start * (1, 1, 0) + (WALL_DISTANCE + WALL_SIZE[0] / 2) * heading
            scene.add_box(base, WALL_SIZE, scene.add_material("wall", 3), world.start_yaw)
        return world.merge_with(scene.build_world(world.start, world.goal, *world.bounds))

    def prepare_vehicle(self, vehicle: Vehicle) -> None:
        vehicle.has_reset_counter = self._name != "odometry_restarts"
        if self._name in STAND_FAULTS:
            vehicle.is_engaged = False
            vehicle.land(vehicle.position)

    def advance(self, vehicle: Vehicle, world: World) -> None:
        elapsed = vehicle.time - self._start_time
        was_active = bool(self._active_fault)
        self._active_fault = self._name if 0 <= elapsed < DURATION else ""
        if self._active_fault and not was_active:
            self._start_fault(vehicle)
        if self._active_fault == "odometry_restarts" and vehicle.time < self._dropout_end < vehicle.time + STEP:
            yaw = self._rng.choice([-1, 1]) * self._rng.uniform(0.5, math.pi)
            vehicle.shift_odometry(-np.asarray(vehicle.state.position), yaw)
        if not vehicle.is_engaged:
            self._advance_stand(vehicle)
        if self._name == "intruder" and elapsed >= 0:
            exit_time = min(max(elapsed - DURATION, 0), INTRUDER_EXIT_DURATION)
            offset = max(INTRUDER_OFFSET - INTRUDER_SPEED * elapsed, 0) - INTRUDER_SPEED * exit_time
            world.move_last_part(self._intruder_stop + offset * self._intruder_side + (0, 0, INTRUDER_HEIGHT / 2))

    def _start_fault(self, vehicle: Vehicle) -> None:
        rng = self._rng
        match self._name:
            case "odometry_jumps":
                vehicle.shift_odometry(rng.choice([-1, 1], 3) * rng.uniform((0.7, 0.7, 0), (2, 2, 0.5)), 0.0)
            case "odometry_resets":
                vehicle.shift_odometry(np.zeros(3), rng.choice([-1, 1]) * rng.uniform(0.3, 1))
            case "odometry_corrects":
                offset = CORRECTION_DISTANCE * self._draw_direction()
                vehicle.shift_odometry(offset, rng.choice([-1, 1]) * CORRECTION_YAW)
            case "odometry_restarts":
                self._dropout_start = vehicle.time - STEP / 2
                self._dropout_end = vehicle.time + RESTART_DROPOUT - STEP / 2
            case "intruder":
                direction = vehicle.velocity * (1, 1, 0) / np.hypot(*vehicle.velocity[:2])
                self._intruder_stop = vehicle.position * (1, 1, 0) + INTRUDER_DISTANCE * direction
                self._intruder_side = rng.choice([-1, 1]) * np.cross(direction, (0, 0, 1))

    def _draw_direction(self) -> Direction:
        vector = self._rng.normal(size=3)
        return np.asarray(vector / norm(vector))

    def _draw_drift_steps(self) -> Array:
        """A random walk over the stand that ends `STAND_DRIFT` from its start."""
        step_count = round(STAND_DURATION / STEP)
        steps = self._rng.normal(0, STAND_DRIFT / math.sqrt(3 * step_count), (step_count, 3))
        return np.asarray(steps - steps.mean(axis=0) + STAND_DRIFT * self._draw_direction() / step_count)

    def _advance_stand(self, vehicle: Vehicle) -> None:
        index = round(vehicle.time / STEP) - 1
        if index < len(self._drift_steps):
            vehicle.add_drift(self._drift_steps[index])
        if vehicle.time >= STAND_DURATION:
            vehicle.is_engaged = True
            vehicle.landed = False

    def _is_odometry_missing(self, stamp: float | None) -> bool:
        return self._active_fault == "odometry_stops" or (
            stamp is not None and self._dropout_start < stamp < self._dropout_end
        )

    def corrupt_state(self, state: State) -> State:
        if not self._is_odometry_missing(state.stamp) or self._last_state is None:
            self._last_state = (
                replace(state, position=np.full(3, np.nan)) if self._active_fault == "odometry_nan" else state
            )
        return self._last_state

    def corrupt_pose(self, pose: Pose, stamp: float) -> Pose:
        if not self._is_odometry_missing(stamp):
            self._last_pose = pose * np.nan if self._active_fault == "odometry_nan" else pose
        return self._last_pose

    def corrupt_image(self, image: Image, stamp: float) -> Image | None:
        if self._active_fault == "black":
            image = self._rng.integers(6, size=image.shape, dtype=np.uint8)
        if self._active_fault == "blinded":
            glare = np.linspace(1.0, 0.96, len(image))[:, None, None]
            image = (glare * (250 + 0.02 * image)).astype(np.uint8)
        if self._active_fault not in ("frozen", "frozen_overlay") or not self._last_image.size:
            self._last_image = image
        if self._name == "frozen_overlay":
            return disguise_frozen_image(self._last_image, stamp, self._rng)
        return None if self._active_fault == "silent" else self._last_image

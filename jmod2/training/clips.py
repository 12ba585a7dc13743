"""What the refiner learns from: its inputs over short simulated clips and flights, with the ground truth."""

import math
from collections.abc import Iterator
from dataclasses import astuple, replace

import cv2
import numpy as np

from jmod2.evaluation.flight import run_closed_loop
from jmod2.geometry.array_types import Image, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import interpolate_poses, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.navigator import Navigator
from jmod2.perception.collision_risk import RISK_DEPTHS
from jmod2.perception.inference import Network, Prediction
from jmod2.perception.pipeline import Perception
from jmod2.perception.refiner import NearestSurface, RefinerOutputs
from jmod2.perception.refiner_inputs import ZERO_ERROR, DepthFeatures, RefinerInputs, decode_level
from jmod2.sim.render import Renderer, Rendering
from jmod2.sim.scene import World, choose_option
from jmod2.sim.sensor import ERROR_MODELS, CameraErrorModel, CameraSimulator
from jmod2.sim.simulation import Scenario, Simulation
from jmod2.sim.textures import Textures
from jmod2.training.augmentation import augment_image
from jmod2.training.traffic import Traffic
from jmod2_planner.common.arrays import Array

Sample = tuple[Array, ...]  # the fields of `RefinerBatch`, without the batch axis
SINGLE_IMAGE_FRACTION = 0.35  # of the frames without a keyframe that become samples
FLIGHT_SAMPLE_FRACTION = 0.8  # of the other frames of a flight
MAX_FLIGHT_DURATION = 15.0  # s
MOVING_LABEL = 2  # in place of the 1 of a static obstacle


class _PerturbedNetwork:
    """The network, with errors as large as it has on real images."""

    def __init__(self, network: Network, rng: np.random.Generator) -> None:
        self._network = network
        self._rng = rng
        self._scale = rng.normal(0, 0.4)
        self._flip = rng.choice([1, -1], p=[0.75, 0.25])
        self._warp = rng.choice([0, 0.1, 0.25])
        self._colours = rng.permutation(3) if rng.random() < 0.2 else np.arange(3)
        self._sky = rng.choice([1, 1, 0.15])

    def predict(self, image: Array) -> Prediction:
        prediction = self._network.predict(np.ascontiguousarray(image[:: self._flip, :, self._colours]))
        depth, sky, obstacle = (
            values[:: self._flip].copy() for values in (prediction.depth, prediction.sky, prediction.obstacle)
        )
        error = self._rng.normal(self._scale, self._warp, (3, 4)).astype(np.float32)
        depth *= np.exp(cv2.resize(error, depth.shape[::-1], interpolation=cv2.INTER_CUBIC))
        return Prediction(depth, sky / (sky + np.float32(self._sky) * (1 - sky)), obstacle)


class _AugmentedCamera(CameraSimulator):
    """A camera with errors of a random severity, and mostly with another camera's colours, blur and noise."""

    def __init__(self, rng: np.random.Generator, renderer: Renderer, camera: Camera) -> None:
        severity = choose_option(rng, [0, 0.4, 1, 1.3], [0.25, 0.25, 0.4, 0.1])
        errors = CameraErrorModel(*(severity * value for value in astuple(ERROR_MODELS["cheap"])))
        jpeg_quality = int(rng.integers(60, 96)) * bool(severity)
        super().__init__(replace(errors, jpeg_quality=jpeg_quality), renderer, rng, camera)
        self._appearance_seed = rng.integers(2**32) if rng.random() < 0.7 else None

    def capture_image(self, pose: Pose, previous_pose: Pose, interval: float) -> Image:
        image = super().capture_image(pose, previous_pose, interval)
        if self._appearance_seed is None:
            return image
        return augment_image(image, np.random.default_rng(self._appearance_seed), self._rng)


class _InputRecorder:
    """Takes the refiner's place in `perception`. Unless `is_refining`, samples do not depend on its weights."""

    def __init__(self, perception: Perception, rng: np.random.Generator, is_refining: bool) -> None:
        self._refiner = perception.fusion.refiner if is_refining else None
        self._rng = rng
        self._inputs: RefinerInputs | None = None
        perception.fusion.refiner = self  # type: ignore[assignment]
        perception.model.network = _PerturbedNetwork(perception.model.network, rng)  # type: ignore[assignment]

    def refine_depth(self, inputs: RefinerInputs) -> RefinerOutputs:
        self._inputs = inputs
        if self._refiner:
            return self._refiner.refine_depth(inputs)
        # The next frame's prior is warped by this depth.
        features = DepthFeatures(*inputs.features)
        log_depth = features.filled + decode_level(features.level)
        zeros = np.zeros_like(log_depth)
        cells = np.zeros_like(inputs.volume[0])
        nearest = NearestSurface(*[cells] * len(NearestSurface._fields))
        risk = np.zeros((len(RISK_DEPTHS), *cells[::2, ::2].shape), np.float32)
        return RefinerOutputs(log_depth, zeros, zeros, zeros, nearest, cells, risk)

    def pop_inputs(self) -> RefinerInputs | None:
        """The inputs since the last call, if they are to become a sample."""
        inputs, self._inputs = self._inputs, None
        is_kept = inputs and ((inputs.image[3] != ZERO_ERROR).any() or self._rng.random() < SINGLE_IMAGE_FRACTION)
        return inputs if is_kept else None


def _make_sample(inputs: RefinerInputs, truth: Rendering, is_moving: Array) -> Sample:
    """`is_moving` lies on the grid of `truth`."""
    size = inputs.features.shape[:0:-1]
    depth, labels = (
        cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for values in (truth.depth, truth.obstacles * np.where(is_moving, MOVING_LABEL, 1).astype(np.uint8))
    )
    cell_size = len(truth.depth) // inputs.volume.shape[1]
    footprint = np.ones((cell_size, cell_size), np.uint8)
    nearest = cv2.dilate(1 / truth.nearest_depth, footprint, anchor=(0, 0))[::cell_size, ::cell_size]
    features, volume, log_depth, nearest = (
        values.astype(np.float16) for values in (inputs.features, inputs.volume, np.log(depth), nearest.clip(0, 100))
    )
    return inputs.image, features, volume, inputs.spacing, log_depth, labels, nearest


def _simulate_odometry(rng: np.random.Generator, poses: list[Array], interval: float, delay: float) -> Iterator[Array]:
    """`poses` with jitter, drift and a wrong scale, as they were `delay` seconds earlier."""
    jitter = choose_option(rng, [0.0003, 0.0015, 0.004], [0.45, 0.4, 0.15])  # m and rad
    drift = choose_option(rng, [0.002, 0.01, 0.02, 0.06], [0.35, 0.35, 0.23, 0.07]) * math.sqrt(interval)  # m a frame
    scale = rng.normal(1, choose_option(rng, [0.005, 0.03]))
    offset = np.zeros(3)
    for index in range(len(poses)):
        first = max(index - 1, 0)
        pose = interpolate_poses(poses[first], poses[first + 1], index - first - delay / interval)
        offset += rng.normal(0, drift, 3)
        pose = make_pose(scale * pose[:3, 3] + offset, pose[:3, :3])
        yield pose @ make_pose(rng.normal(0, jitter, 3), make_rotation(rng.normal(0, jitter, 3)))


def render_clip(
    rng: np.random.Generator, traffic: Traffic, renderer: Renderer, camera: Camera, poses: list[Array], interval: float
) -> Iterator[Sample]:
    """A sample for most of `poses`, which are at least two and `interval` seconds apart."""
    sensor = _AugmentedCamera(rng, renderer, camera)
    perception = Perception(camera)
    recorder = _InputRecorder(perception, rng, is_refining=False)
    traffic.spawn_actors(rng, poses, interval)
    # In a long flight, pose refinement learns most of the clock's offset.
    odometry = _simulate_odometry(rng, poses, interval, 0.5 * sensor.clock_offset)
    for index, (pose, estimate) in enumerate(zip(poses, odometry, strict=True)):
        traffic.world.set_time(index * interval)
        image = sensor.capture_image(pose, poses[max(index - 1, 0)], interval)
        perception.observe(image, estimate, index * interval)
        if inputs := recorder.pop_inputs():
            truth = sensor.get_ground_truth()
            yield _make_sample(inputs, truth, traffic.compute_moving_mask(camera, pose, truth.depth))


class _GivenWorldScenario(Scenario):
    _world: World

    def build_world(self, textures: Textures | None = None) -> World:
        return self._world


def render_flight(rng: np.random.Generator, world: World, camera: Camera) -> Iterator[Sample]:
    """Samples from a flight of the whole stack through the static `world`, until it ends or `MAX_FLIGHT_DURATION`.

    A clip is too short for the camera's calibration, and lacks the planner's own motion and false alarms.
    """
    scenario = _GivenWorldScenario(seed=int(rng.integers(2**63)))
    scenario._world = world
    simulation = Simulation(scenario)
    simulation.sensor = _AugmentedCamera(rng, simulation.renderer, camera)
    navigator = Navigator(camera)
    recorder = _InputRecorder(navigator.perception, rng, is_refining=True)
    for _ in run_closed_loop(simulation, navigator):
        if (inputs := recorder.pop_inputs()) and rng.random() < FLIGHT_SAMPLE_FRACTION:
            truth = simulation.sensor.get_ground_truth()
            yield _make_sample(inputs, truth, np.zeros_like(truth.obstacles))
        if simulation.vehicle.time > MAX_FLIGHT_DURATION:
            return

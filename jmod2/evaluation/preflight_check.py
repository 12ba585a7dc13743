"""The preflight check of a vehicle's camera, odometry and TF, from a bag of them, and of any other input."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.firmware import Firmware
from jmod2.autopilot.protocol import PROFILES, PX4
from jmod2.config import Config
from jmod2.evaluation.hand_eye import (
    MAX_CLOCK_OFFSET,
    MAX_MOUNT_ERROR,
    MAX_RELATIVE_RESIDUAL,
    HandEyeCalibrator,
    HandEyeResult,
)
from jmod2.evaluation.pose_validation import PoseValidator, describe_missing_poses
from jmod2.geometry.camera import Camera
from jmod2.io.bags import IMAGE_TYPES, Bag
from jmod2.io.frames import Frame
from jmod2.io.messages import seconds_from_message
from jmod2.io.recording import Recording
from jmod2.navigator import Navigator
from jmod2.perception.inverse_sensor_model import compute_clearing_range
from jmod2_planner import Error, PlannerConfig, Setpoint
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.executive.map_synchronizer import FRAME_TIMEOUT, FRESH_FRAME_AGE
from jmod2_planner.trajectory.generator import TrajectoryGenerator, compute_horizon
from jmod2_planner.trajectory.limits import MotionLimits, combine_limits
from jmod2_planner.trajectory.odometry_monitor import ODOMETRY_TIMEOUT
from jmod2_planner.trajectory.rollout import BRAKING_RATIO, VELOCITY_LAG
from jmod2_planner.trajectory.tracking_error import HOLD_ERROR

OK = "ok"
NOTE = "note"
WRONG = "WRONG"
MAX_FRAME_COUNT = 1500
TIMED_FRAME_COUNT = 100
CPU_TIME_PERCENTILE = 90
MAX_STAMP_LEAD = 0.02  # s by which a stamp may be later than its receive time
MIN_HFOV = 50  # degrees
MAX_HFOV = 130  # degrees
MIN_POSE_FRACTION = 0.8  # of the frames
STOPPING_ACTIONS = (0, 4, 5)  # the values of COM_OBL_RC_ACT for Position, Land and Hold mode


class StreamLimits(NamedTuple):
    min_rate: float  # Hz
    max_gap: float  # s
    max_delay: float  # s


CAMERA_LIMITS = StreamLimits(4.5, FRAME_TIMEOUT, 0.6)
ODOMETRY_LIMITS = StreamLimits(9.0, ODOMETRY_TIMEOUT, ODOMETRY_TIMEOUT / 2)


class CheckResult(NamedTuple):
    level: str
    subject: str
    text: str


def _make_result(subject: str, text: str, has_failed: bool, remedy: str) -> CheckResult:
    return CheckResult(WRONG, subject, f"{text} {remedy}") if has_failed else CheckResult(OK, subject, text)


def _check_timing(
    subject: str, stamps: Array, receive_times: Array | None, limits: StreamLimits
) -> Iterator[CheckResult]:
    if len(stamps) < 2 or np.ptp(stamps) == 0:
        yield CheckResult(WRONG, subject, "Fewer than 2 messages were received, or their stamps are constant.")
        return
    rate = (len(stamps) - 1) / np.ptp(stamps)
    gap = np.abs(np.diff(stamps)).max()
    yield _make_result(
        subject, f"{rate:.1f} Hz.", rate < limits.min_rate, f"The minimum is {math.ceil(limits.min_rate)} Hz."
    )
    if gap > limits.max_gap:
        yield CheckResult(WRONG, subject, f"A gap of {gap:.2f} s. The vehicle stops after {limits.max_gap:g} s.")
    if receive_times is None:
        return
    delay = np.median(receive_times - stamps)
    if delay < -MAX_STAMP_LEAD:
        yield CheckResult(WRONG, subject, f"Stamps lie {-delay:.2f} s in the future. Synchronise the clocks.")
    elif delay > limits.max_delay:
        yield CheckResult(
            WRONG, subject, f"A delay of {delay:.2f} s, over {limits.max_delay:g} s. Are the clocks synchronised?"
        )
    else:
        yield CheckResult(OK, subject, f"A delay of {1000 * delay:.0f} ms.")


def _check_hand_eye(
    calibration: HandEyeResult | None, applied_offset: float, clock_option: str = "clock_offset:="
) -> Iterator[CheckResult]:
    """`applied_offset` [s] is the current value of `clock_option`."""
    if not calibration:
        yield CheckResult(
            NOTE, "mounting", "Not checked, nor the clock. Carry the vehicle, and vary its yaw and pitch."
        )
        return
    if calibration.relative_residual > MAX_RELATIVE_RESIDUAL:
        text = "The images' rotation disagrees with odometry. Check its frames, its clock, and for mirroring."
        yield CheckResult(WRONG, "mounting", text)
        return
    angle = float(np.linalg.norm(calibration.mount_error))
    pitch, yaw, roll = np.degrees(calibration.mount_error) * (-1, -1, 1)
    remedy = f"Add about roll {roll:.0f}°, pitch {pitch:.0f}° and yaw {yaw:.0f}°."
    text = f"It is {math.degrees(angle):.0f}° from what the images show."
    if MAX_MOUNT_ERROR < angle < calibration.mount_uncertainty:
        yield CheckResult(NOTE, "mounting", f"{text} That may be noise. Vary yaw and pitch more, and check again.")
    else:
        yield _make_result("mounting", text, angle > MAX_MOUNT_ERROR, remedy)
    if (offset := calibration.clock_offset) is None:
        yield CheckResult(NOTE, "clock", "Not checked. Yaw the vehicle back and forth.")
    else:
        text = f"Frames are exposed {1000 * offset:+.0f} ms from their stamps."
        has_failed = abs(offset - applied_offset) > MAX_CLOCK_OFFSET
        yield _make_result("clock", text, has_failed, f"Set {clock_option}{offset:.3f}.")


def compute_safe_speed(config: Config, limits: MotionLimits, camera: Camera, frame_age: float) -> float:
    """The speed [m/s] from which the vehicle stops within the sensing range, on frames `frame_age` [s] old."""
    planner = config.planner
    sensing_range = min(compute_clearing_range(camera, config.perception.min_obstacle_width), config.mapping.max_range)
    braking = BRAKING_RATIO * limits.acceleration
    lag = frame_age + limits.time_scale * VELOCITY_LAG
    max_speed = braking * (math.sqrt(lag**2 + 2 * max(sensing_range - planner.padding, 0) / braking) - lag)
    return max_speed * min(FRESH_FRAME_AGE / frame_age, 1) * (frame_age < FRAME_TIMEOUT)


def _read_diagnostics(bag: Bag) -> tuple[dict[str, float], str]:
    """The newest numbers that our nodes reported, and the autopilot's name."""
    messages = (message for _, _, message in bag.read_messages(bag.list_topics("diagnostic_msgs/msg/DiagnosticArray")))
    own_statuses = (status for message in messages for status in message.status if status.hardware_id == "jmod2")
    texts = {pair.key: pair.value for status in own_statuses for pair in status.values}
    numbers = {}
    for key, text in texts.items():
        with suppress(ValueError):
            numbers[key] = float(text)
    return numbers, texts.get("autopilot", "")


def _read_limits(config: Config, reported: dict[str, float]) -> MotionLimits:
    """The motion limits that the planner reported, or else those of `config`."""
    values = {name: value for name, value in reported.items() if name in PlannerConfig.model_fields}
    return combine_limits(config.planner.model_copy(update=values))


def _check_failsafe(limits: MotionLimits, firmware: Firmware | None) -> Iterator[CheckResult]:
    speed = limits.speed
    start = Setpoint(np.zeros(3), np.array([speed, 0, 0]), np.array([limits.acceleration, 0, 0]), 0.0)
    braking_distance = float(TrajectoryGenerator(limits).plan_braking(start)[:, 0].max())
    distance = max(compute_horizon(speed), speed * FRAME_TIMEOUT + braking_distance) + HOLD_ERROR
    text = f"At {speed:g} m/s, if perception, mapping or the planner fails, it stops in checked space"
    if not firmware:
        yield CheckResult(
            NOTE, "failsafe", f"{text}, within {distance:.1f} m. No autopilot link reported its parameters."
        )
        return
    action = firmware.parameters.get("COM_OBL_RC_ACT")
    if firmware.profile is PX4 and action not in STOPPING_ACTIONS:
        yield CheckResult(
            WRONG, "failsafe", f"COM_OBL_RC_ACT is {action:g}, which does not stop the vehicle. Set 0 or 5."
        )
        return
    unchecked_distance = firmware.compute_link_loss_distance(speed) + HOLD_ERROR
    name = firmware.profile.name
    text += f". If the link or the computer fails, {name} flies up to {unchecked_distance:.1f} m unchecked."
    yield CheckResult(
        NOTE, "failsafe", f"{text} In each case it stops within {max(distance, unchecked_distance):.1f} m."
    )


def _check_calibration(camera: Camera) -> CheckResult:
    hfov = round(math.degrees(camera.hfov))
    text = f"{camera.width}x{camera.height}, {hfov}° wide."
    return _make_result("calibration", text, not MIN_HFOV <= hfov <= MAX_HFOV, f"It needs {MIN_HFOV}° to {MAX_HFOV}°.")


class _MotionCheck:
    """Calibrates the mount and the clock from frames with poses, and times the stack on the first of them."""

    def __init__(self, camera: Camera, config: Config) -> None:
        self._config = config
        self._navigator = Navigator(camera, config)
        self.calibrator = HandEyeCalibrator(camera)
        self._cpu_times: list[float] = []

    def add_frame(self, frame: Frame) -> None:
        if frame.pose is None or frame.stamp is None:
            return
        self.calibrator.add_frame(frame)
        if len(self._cpu_times) < TIMED_FRAME_COUNT:
            start_time = time.thread_time()
            self._navigator.observe(frame.image, frame.pose, frame.stamp)
            self._cpu_times.append(time.thread_time() - start_time)

    @property
    def has_frames(self) -> bool:
        return len(self._cpu_times) > 1

    def check_speed(self, limits: MotionLimits, stamps: Array, delay: float) -> CheckResult:
        cpu_time = float(np.percentile(self._cpu_times, CPU_TIME_PERCENTILE))
        period = float(np.median(np.abs(np.diff(stamps))))
        frame_age = max(delay, 0) + cpu_time + max(cpu_time, period)
        speed = compute_safe_speed(self._config, limits, self._navigator.perception.rectifier.camera, frame_age)
        text = f"A frame takes {1000 * cpu_time:.0f} ms here. With this camera, that allows up to {speed:.1f} m/s."
        return CheckResult(OK if speed else WRONG, "speed", text)


def _read_fitted_camera(bag: Bag, topic: str) -> Camera:
    if not (camera := bag.read_camera(topic)):
        raise InputError(f"No CameraInfo matches {topic}. Calibrate the camera, and have its driver publish that.")
    height, width = next(bag.read_frames(topic, strict=False))[1].image.shape[:2]
    return camera.fit_to_size(width, height)


def _check_bag_camera(
    bag: Bag, config: Config, topic: str, diagnostics: dict[str, float], on_frame: Callable[[], object]
) -> Iterator[CheckResult]:
    motion_check = None
    try:
        camera = _read_fitted_camera(bag, topic)
        motion_check = _MotionCheck(camera, config)
        yield _check_calibration(camera)
    except InputError as error:
        yield CheckResult(WRONG, "calibration", str(error).removesuffix(" Or pass --camera or --hfov."))
    times = []
    pose_count = 0
    for receive_time, frame in islice(bag.read_frames(topic, strict=False), MAX_FRAME_COUNT):
        times.append((receive_time, frame.stamp))
        pose_count += frame.pose is not None
        if motion_check:
            motion_check.add_frame(frame)
        on_frame()
    receive_times, stamps = np.array(times).T
    yield from _check_timing("camera", stamps, receive_times, CAMERA_LIMITS)
    text = f"{pose_count} of {len(times)} frames have a pose."
    yield _make_result("TF", text, pose_count < MIN_POSE_FRACTION * len(times), bag.pose_error)
    if motion_check and motion_check.has_frames:
        yield from _check_hand_eye(motion_check.calibrator.compute_result(), diagnostics.get("stamp_shift", 0.0))
        delay = float(np.median(receive_times - stamps))
        yield motion_check.check_speed(_read_limits(config, diagnostics), stamps, delay)


def check_recording(
    recording: Recording, config: Config, on_frame: Callable[[], object] = lambda: None
) -> Iterator[CheckResult]:
    """Any input, as the other commands read it. It has no receive times, and no autopilot's parameters."""
    validator = PoseValidator(str(recording.source.path), recording.poses)
    motion_check = None
    frame_stamps = []
    frame_count = 0
    pose_count = 0
    for frame in recording.frames:
        assert frame.camera
        if not motion_check:
            motion_check = _MotionCheck(frame.camera, config)
            if recording.camera or recording.hfov:
                yield _check_calibration(frame.camera)
            else:
                yield CheckResult(WRONG, "calibration", "The input has none. Pass --camera.")
        frame_stamps += [] if frame.stamp is None else [frame.stamp]
        frame_count += 1
        pose_count += frame.pose is not None
        validator.add_frame(frame)
        motion_check.add_frame(frame)
        on_frame()
        if (pose_count if recording.has_poses else frame_count) >= MAX_FRAME_COUNT:
            break
    stamps = np.array(frame_stamps)
    if len(stamps):
        yield from _check_timing("camera", stamps, None, CAMERA_LIMITS)
    else:
        yield CheckResult(NOTE, "camera", "The frames have no stamps, so the rate, mount and clock are not checked.")
    yield from _check_poses(recording, validator, pose_count, frame_count)
    if motion_check and motion_check.has_frames and not validator.has_named_convention:
        clock_offset = recording.poses.clock.offset if recording.poses else 0.0
        calibration = motion_check.calibrator.compute_result()
        if calibration and calibration.clock_offset is not None:
            # The poses were looked up with `clock_offset`, so the fit has found only the remainder.
            calibration = calibration._replace(clock_offset=calibration.clock_offset + clock_offset)
        yield from _check_hand_eye(calibration, clock_offset, "--clock-offset ")
        yield motion_check.check_speed(combine_limits(config.planner), stamps, 0.0)


def _check_poses(
    recording: Recording, validator: PoseValidator, pose_count: int, frame_count: int
) -> Iterator[CheckResult]:
    if not recording.has_poses:
        yield CheckResult(WRONG, "poses", "The input has none. Pass --poses.")
        return
    if pose_count < frame_count:
        text = describe_missing_poses(recording, frame_count - pose_count, frame_count)
        yield CheckResult(NOTE if pose_count else WRONG, "poses", text)
    warnings = validator.finish_validation()
    yield from (CheckResult(NOTE, "poses", warning) for warning in warnings)
    if validator.failure:
        yield CheckResult(WRONG, "poses", validator.failure)
    elif validator.agreeing_window_count and not warnings:
        yield CheckResult(OK, "poses", f"{pose_count} frames have a pose, and the images agree with them.")
    elif pose_count and not warnings:
        yield CheckResult(NOTE, "poses", "Not checked: the camera hardly moves.")


def run_preflight_check(
    path: Path, config: Config, topic: str | None, on_frame: Callable[[], object] = lambda: None
) -> Iterator[CheckResult]:
    bag = Bag(path)
    diagnostics, autopilot = _read_diagnostics(bag)
    if bag.list_topics(*IMAGE_TYPES):
        yield from _check_bag_camera(bag, config, bag.select_image_topic(topic), diagnostics, on_frame)
    else:
        yield CheckResult(WRONG, "camera", "No images were received. Start the driver, and check the topic's name.")
    times = [
        (seconds_from_message(entry.message.header.stamp), entry.receive_time)
        for entry in bag.read_messages(bag.odometry_topics)
    ]
    if times:
        stamps, receive_times = np.array(times).T
        yield from _check_timing("odometry", stamps, receive_times, ODOMETRY_LIMITS)
    else:
        yield CheckResult(
            WRONG, "odometry", "No messages were received. Start the autopilot link, and check the topic's name."
        )
    firmware = None
    with suppress(KeyError, Error):  # There is no link, or the bag is from a release that read no limits.
        firmware = Firmware(PROFILES[autopilot], diagnostics)
    yield from _check_failsafe(_read_limits(config, diagnostics), firmware)

"""Open-loop replay of a flight's bag: the stack receives the recorded inputs, and its setpoints are discarded."""

import heapq
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jmod2.config import Config
from jmod2.evaluation.pose_validation import PoseValidator
from jmod2.io.bags import Bag, BagMessage
from jmod2.io.frames import Frame
from jmod2.io.messages import (
    path_from_message,
    resolve_goals,
    seconds_from_message,
    state_from_message,
    vector_from_message,
)
from jmod2.io.stamps import MAX_SAME_CLOCK_DELAY
from jmod2.navigator import Navigator
from jmod2.visualization.flight_plot import plot_track
from jmod2.visualization.flight_video import draw_map, format_caption, open_flight_video
from jmod2_planner import AutopilotLimits, Error, State, Status, Transition
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.file_io import write_file
from jmod2_planner.trajectory.odometry_monitor import ODOMETRY_TIMEOUT

if TYPE_CHECKING:
    from jmod2.visualization.rerun_logger import RerunLogger

CONTROL_PERIOD = 0.05  # s
MAX_VIDEO_RATE = 60  # Hz
MAX_TRACK_LENGTH = 2000  # control steps that the video shows
PATH_TYPE = "nav_msgs/msg/Path"
TRAJECTORY_TYPE = "trajectory_msgs/msg/MultiDOFJointTrajectory"
TOPIC_TYPES = {
    "engaged": "std_msgs/msg/Bool",
    "takeoff_height": "std_msgs/msg/Float64",
    "status": "std_msgs/msg/String",
    "odom/reset": "std_msgs/msg/Empty",
    "autopilot/limits": "std_msgs/msg/String",
    "mission": PATH_TYPE,
    "waypoints": PATH_TYPE,
    "goal_pose": "geometry_msgs/msg/PoseStamped",
}
# What the stack did in flight. Only Rerun shows these, and trajectories are slow to deserialize.
OUTPUT_TOPIC_TYPES = {
    "transitions": "std_msgs/msg/String",
    "trajectory": TRAJECTORY_TYPE,
    "setpoint": TRAJECTORY_TYPE,
}
GOAL_TOPICS = ("mission", "waypoints", "goal_pose")
DISTANCE_STRIDE = 4  # control steps; summing every step would add the odometry's noise
RECORDED_COLOUR = (80, 220, 255)

logger = logging.getLogger("jmod2")


class HoldIntervalLog:
    """The intervals in which the stack held position, with their reasons."""

    def __init__(self) -> None:
        self.intervals: list[dict[str, Any]] = []
        self.summary = ""

    def record_status(self, summary: str, seconds: float) -> None:
        status, _, reason = summary.partition(": ")
        if self.summary.startswith(Status.HOLDING):
            self.intervals[-1]["seconds"] = round(seconds - self.intervals[-1]["at"], 2)
        if status == Status.HOLDING and summary != self.summary:
            self.intervals.append({"at": round(seconds, 2), "seconds": 0.0, "reason": reason})
        self.summary = summary


def _log_recorded_message(rerun_logger: "RerunLogger", name: str, message: Any) -> None:
    """Show what the stack did in flight, beside what it does in the replay."""
    if name == "status":
        rerun_logger.log_state("as_flown", message.data)
    elif name == "odom/reset":
        rerun_logger.log_event("As flown: odometry reset")
    elif name == "transitions":
        rerun_logger.log_event(f"As flown: {Transition(**json.loads(message.data))}")
    elif name in ("trajectory", "setpoint"):
        transforms = [transform for point in message.points for transform in point.transforms[:1]]
        positions = np.reshape([vector_from_message(transform.translation) for transform in transforms], (-1, 3))
        log_positions = rerun_logger.log_polyline if name == "trajectory" else rerun_logger.log_markers
        log_positions(f"as_flown/{name}", positions, RECORDED_COLOUR)


class Replay:
    """Without a goal in the bag or from the caller, the goal is the last recorded position."""

    def __init__(self, path: Path, config: Config, topic: str | None, goal: Array | None) -> None:
        bag = Bag(path)
        self._bag = bag
        self._topic = bag.select_image_topic(topic)
        camera = bag.read_camera(self._topic)
        if not camera or not bag.odometry_topics:
            raise InputError(f"{path} holds no {'odometry' if camera else 'CameraInfo'}. Record with record:=true.")
        self._camera = camera
        self._navigator = Navigator(camera, config)
        self._topic_names = self._find_topics(TOPIC_TYPES)
        goal_topics = [name for name in GOAL_TOPICS if name in self._topic_names.values()]
        # `mission` repeats each goal that the planner accepted on the other two.
        ignored_topics = goal_topics if goal is not None else goal_topics[1:] if "mission" in goal_topics else []
        self._topic_names = {topic: name for topic, name in self._topic_names.items() if name not in ignored_topics}
        # A recorder may run on the wall clock while the stamps do not.
        min_delay = math.inf
        for _, receive_time, odometry_message in bag.read_messages(bag.odometry_topics):
            min_delay = min(min_delay, receive_time - seconds_from_message(odometry_message.header.stamp))
        self._clock_offset = min_delay if abs(min_delay) > MAX_SAME_CLOCK_DELAY else 0.0
        self._world_frame = odometry_message.header.frame_id
        self._transforms = bag.read_static_transforms()
        self._goal = vector_from_message(odometry_message.pose.pose.position) if goal is None else np.asarray(goal)
        if goal is not None or not goal_topics:
            self._navigator.set_goal(self._goal)
        self._state: State | None = None
        self._takeoff_height: float | None = None
        self._engaged = "engaged" not in self._topic_names.values()
        self._replayed_holds = HoldIntervalLog()
        self._recorded_holds = HoldIntervalLog()
        self._start_time = math.inf
        self._now = -math.inf
        self._positions: list[Array] = []
        self._speeds: list[float] = []
        self._rerun_logger: RerunLogger | None = None
        self.frame_count = bag.reader.topics[self._topic].msgcount

    def _find_topics(self, message_types: dict[str, str]) -> dict[str, str]:
        """The relative name of each of these topics that the bag has, by its full name."""
        return {
            topic: name
            for name, message_type in message_types.items()
            for topic in self._bag.find_topic(name, message_type)
        }

    def run(
        self,
        output_directory: Path,
        on_frame: Callable[[], object] = lambda: None,
        rerun_logger: "RerunLogger | None" = None,
    ) -> dict[str, Any]:
        """Write the video, the plot and the report, and return the report."""
        navigator = self._navigator
        reader = self._bag.reader
        if rerun_logger:
            self._rerun_logger = rerun_logger
            self._topic_names |= self._find_topics(OUTPUT_TOPIC_TYPES)
            navigator.on_map_update = rerun_logger.queue_map_update
        pose_count = 0
        validator = PoseValidator(str(self._bag.path))
        frame_rate = min(max(self.frame_count / (reader.duration * 1e-9 + 1e-9), 1), MAX_VIDEO_RATE)
        with open_flight_video(output_directory / "flight.mp4", frame_rate) as add_frame:
            for frame in self._play_messages():
                assert frame.stamp is not None
                pose = np.full((4, 4), np.nan) if frame.pose is None else frame.pose
                result = navigator.observe(frame.image, pose, frame.stamp)
                pose_count += frame.pose is not None
                validator.add_frame(replace(frame, camera=self._camera.fit_to_size(*frame.image.shape[1::-1])))
                if rerun_logger:
                    rerun_logger.log_frame(frame.image, frame.pose, result)
                if self._state and self._positions:
                    takeoff_offset = (0, 0, navigator.pilot.ground)
                    track = np.array(self._positions[-MAX_TRACK_LENGTH:]) - takeoff_offset
                    top_view = draw_map(
                        navigator.map.get_occupied_points() - takeoff_offset, navigator.path, track, self._goal
                    )
                    text = format_caption(
                        self._now - self._start_time, self._state.velocity, track[-1, 2], navigator.pilot.summary
                    )
                    depth = navigator.perception.rectifier.restore_map(result.depth)
                    add_frame(frame.image, depth, result.obstacles, top_view, text)
                on_frame()
            if not pose_count or not self._positions:
                raise InputError(
                    f"No frame of {self._bag.path} has a pose and fresh odometry. "
                    f"{self._bag.pose_error} Run jmod2 check on it."
                )
        # A replay explains a flight, so wrong poses are a finding and not an error.
        for warning in filter(None, (*validator.finish_validation(), validator.failure)):
            logger.warning("%s", warning)
        return self._write_report(output_directory)

    def _play_messages(self) -> Iterator[Frame]:
        """Yields the frames. Between them, handles the other messages and runs the control steps, in time order."""
        # A second reader, since two iterators cannot share one file.
        bag = Bag(self._bag.path)
        topic_names = dict.fromkeys(bag.odometry_topics, "odom") | self._topic_names
        messages = (
            (entry.receive_time, entry)
            for entry in bag.play_transforms(self._transforms, list(self._topic_names))
            if entry.topic in topic_names
        )
        frames = self._bag.read_frames(self._topic)
        for receive_time, event in heapq.merge(messages, frames, key=lambda timed_event: timed_event[0]):
            now = receive_time - self._clock_offset
            if self._rerun_logger:
                self._rerun_logger.set_time(max(now - self._start_time, 0))
            if isinstance(event, BagMessage):
                self._handle_message(topic_names[event.topic], event.message, now)
            elif isinstance(event, Frame):
                yield event
            if self._state and (now - self._now >= CONTROL_PERIOD or not self._positions):
                self._run_control_step(replace(self._state, engaged=self._engaged), now)

    def _handle_message(self, name: str, message: Any, now: float) -> None:
        if self._rerun_logger:
            _log_recorded_message(self._rerun_logger, name, message)
        if name == "odom":
            with suppress(Error):  # The executive then reports an odometry timeout.
                self._state = state_from_message(message)
        elif name == "odom/reset":
            self._navigator.pilot.odometry.report_reset()
        elif name == "autopilot/limits":
            self._navigator.set_autopilot_limits(AutopilotLimits(**json.loads(message.data)))
        elif name == "engaged":
            self._engaged = message.data
        elif name == "takeoff_height":
            self._takeoff_height = message.data
        elif name == "status":
            self._recorded_holds.record_status(message.data, max(now - self._start_time, 0))
        elif name in GOAL_TOPICS:
            self._handle_goals(name, message)

    def _handle_goals(self, name: str, message: Any) -> None:
        points = vector_from_message(message.pose.position)[None] if name == "goal_pose" else path_from_message(message)
        # The recorded mission is cleared on arrival. Ignore that, so that the replay reports its own outcome.
        if not len(points) and self._recorded_holds.summary == Status.ARRIVED:
            return
        try:
            goal_frame = message.header.frame_id or self._world_frame
            goals = resolve_goals(
                points, self._transforms.lookup_transform(self._world_frame, goal_frame, None), self._state
            )
            self._navigator.set_waypoints(goals)
        except Error as error:
            logger.warning("A goal on %s is refused, as it is in flight: %s", name, error)
            return
        self._goal = goals[-1] if len(goals) else self._goal

    def _run_control_step(self, state: State, now: float) -> None:
        if self._positions or abs(now - (state.stamp or now)) < ODOMETRY_TIMEOUT:
            if self._takeoff_height is not None:
                self._navigator.pilot.ground = self._takeoff_height  # The recorded link has accounted for resets.
            setpoint = self._navigator.step(state, now)
            if self._rerun_logger:
                self._rerun_logger.log_control_step(self._navigator.pilot, state, setpoint)
            self._start_time = min(self._start_time, now)
            self._now = now
            self._positions.append(np.array(state.position))
            self._speeds.append(float(np.linalg.norm(state.velocity)))
            self._replayed_holds.record_status(self._navigator.pilot.summary, now - self._start_time)
            self._recorded_holds.record_status(self._recorded_holds.summary, now - self._start_time)

    def _write_report(self, output_directory: Path) -> dict[str, Any]:
        navigator = self._navigator
        takeoff_offset = np.array([0, 0, self._navigator.pilot.ground])
        track = np.array(self._positions) - takeoff_offset
        speeds = np.array(self._speeds)
        hold_durations = Counter[str]()
        for interval in self._replayed_holds.intervals:
            hold_durations[interval["reason"]] += interval["seconds"]
        statistics = {
            "seconds": self._now - self._start_time,
            "distance": np.linalg.norm(np.diff(track[::DISTANCE_STRIDE], axis=0), axis=1).sum(),
            "top_speed": speeds.max(),
            "lowest": track[:, 2].min(),
            "highest": track[:, 2].max(),
        }
        report = {
            "bag": str(self._bag.path),
            "outcome": str(navigator.status),
            "reason": str(navigator.reason),
            **{name: round(float(value), 2) for name, value in statistics.items()},
            "holds": {reason: round(seconds, 2) for reason, seconds in hold_durations.items()},
            "spells": self._replayed_holds.intervals,
            "spells_as_flown": self._recorded_holds.intervals,
            "transitions": [
                asdict(transition) | {"time": round(max(transition.time - self._start_time, 0), 2)}
                for transition in navigator.transitions
            ],
        }
        title = f"{self._bag.path.name}: {navigator.pilot.summary} after {statistics['seconds']:.1f} s"
        plot_track(
            track,
            speeds,
            self._goal,
            navigator.map.get_occupied_points() - takeoff_offset,
            title,
            output_directory / "flight.png",
        )
        write_file(output_directory / "flights.json", json.dumps([report], indent=1))
        return report

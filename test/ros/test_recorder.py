from contextlib import suppress

import numpy as np
import pytest
from std_msgs.msg import Empty, String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.io.bags import Bag
from jmod2_planner import Setpoint
from jmod2_ros import conversions
from jmod2_ros.recorder_node import MonotonicTimeline

TOPICS = ["/autopilot/limits", "/odom/reset", "/setpoint", "/trajectory"]


def test_a_killed_recorders_mcap_holds_the_stacks_decisions(graph):
    path = graph.directory / "bag"
    recorder = graph.start_node("recorder", bag=path)
    graph.publish_latched("autopilot/limits", String(data="{}"))
    setpoint = Setpoint(np.array([1.0, 2, 3]), np.zeros(3), np.zeros(3), 0.0)
    message = conversions.make_setpoint_message(setpoint, conversions.make_header(0, "odom"), "base_link")
    publications = [
        (graph.node.create_publisher(MultiDOFJointTrajectory, "setpoint", 1), message),
        (graph.node.create_publisher(MultiDOFJointTrajectory, "trajectory", 1), message),
        (graph.node.create_publisher(Empty, "odom/reset", 1), Empty()),
    ]

    def has_all_topics():
        with suppress(FileNotFoundError):
            return all(topic.encode() in (path / "bag.mcap").read_bytes() for topic in TOPICS)

    graph.wait_until(has_all_topics, lambda: [publisher.publish(item) for publisher, item in publications])
    recorder.kill()
    recorder.wait()
    messages = {entry.topic: entry.message for entry in Bag(path).read_messages(TOPICS)}
    assert sorted(messages) == TOPICS
    assert messages["/setpoint"].points[0].transforms[0].translation.z == 3


@pytest.mark.parametrize(
    ("clock_times", "expected"),
    [([100, 101, 99, 100, 102], [100, 101, 101, 101, 102]), ([1000, 1001, 0, 1, 3], [1000, 1001, 1001, 1002, 1004])],
)
def test_timestamps_never_decrease_and_advance_after_a_change_of_clock(clock_times, expected):
    timeline = MonotonicTimeline()
    assert [timeline.convert_time(seconds * 10**9) / 1e9 for seconds in clock_times] == expected

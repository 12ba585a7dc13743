from types import SimpleNamespace

import numpy as np
import pytest
from nav_msgs.msg import Path
from std_msgs.msg import String

from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS
from jmod2_ros.planner_proxy import REPLACED_OUTCOME, PlannerProxy

GOAL = np.array([5.0, 0, 2])


class MockPlanner:
    """The planner's topics, with a proxy on the same node."""

    def __init__(self, graph):
        node = graph.node
        self._graph = graph
        self.requests = graph.collect_messages(Path, "waypoints")
        self._status_publisher = node.create_publisher(String, "status", LATCHED_QOS)
        self._mission_publisher = node.create_publisher(Path, "mission", LATCHED_QOS)
        link_node = SimpleNamespace(
            get_namespace=node.get_namespace,
            create_publisher=node.create_publisher,
            create_client=node.create_client,
            subscribe=node.create_subscription,
            create_steady_timer=lambda _, callback: node.create_timer(0.02, callback),
        )
        self.proxy = PlannerProxy(link_node)

    def publish_state(self, summary, header, waypoints):
        mission = conversions.make_path_message(np.reshape(waypoints, (-1, 3)), header)
        self._status_publisher.publish(String(data=summary))
        self._mission_publisher.publish(mission)
        self._graph.wait_until(lambda: self.proxy.summary == summary and self.proxy._mission == mission)


@pytest.fixture
def planner(graph):
    """It has arrived at an earlier goal, and has received the proxy's."""
    planner = MockPlanner(graph)
    planner.publish_state("arrived", conversions.make_header(1, "odom"), [])
    planner.proxy.set_goal(GOAL)
    graph.wait_until(lambda: planner.requests)
    return planner


def test_only_the_end_of_its_own_goal_is_an_outcome(planner):
    header = planner.requests[0].header
    assert planner.proxy.get_outcome() == ""
    planner.publish_state("arrived", header, [GOAL])
    assert planner.proxy.get_outcome() == ""
    planner.publish_state("failed: no_path", header, [])
    assert planner.proxy.get_outcome() == "failed: no_path"
    planner.publish_state("arrived", conversions.make_header(2, "odom"), [])
    assert planner.proxy.get_outcome() == REPLACED_OUTCOME


def test_a_goal_that_a_respawned_planner_has_lost_is_sent_again(graph, planner):
    planner.publish_state("idle", planner.requests[0].header, [])
    request_count = len(planner.requests)
    graph.wait_until(lambda: len(planner.requests) > request_count + 10)
    assert planner.proxy.fault == "the planner does not report"

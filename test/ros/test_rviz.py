"""The real RViz, where it and Xvfb are installed."""

import shutil

import pytest
import yaml

from firmware_run import run_process
from support import ROOT

pytestmark = pytest.mark.skipif(
    not (shutil.which("rviz2") and shutil.which("xvfb-run")), reason="rviz2 and xvfb-run are not installed"
)
CONFIG_FILE = ROOT / "config" / "jmod2.rviz"


def test_rviz_loads_each_display_and_the_goal_tool_in_a_namespace(graph):
    manager = yaml.safe_load(CONFIG_FILE.read_text())["Visualization Manager"]
    topics = {f"/mav/{item['Topic']['Value']}": item["Topic"] for item in manager["Displays"] if "Topic" in item}
    command = ["xvfb-run", "--auto-servernum", "rviz2", "-d", CONFIG_FILE, "--ros-args", "-r", "__ns:=/mav"]
    node = graph.node
    with run_process(command, graph.directory / "rviz"):
        graph.wait_until(lambda: node.count_publishers("/mav/goal_pose") and all(map(node.count_subscribers, topics)))
        profiles = {topic: node.get_subscriptions_info_by_topic(topic)[0].qos_profile for topic in topics}
    for topic, profile in profiles.items():
        assert profile.reliability.name == topics[topic]["Reliability Policy"].upper().replace(" ", "_"), topic
        assert profile.durability.name == topics[topic]["Durability Policy"].upper().replace(" ", "_"), topic
    assert "[ERROR]" not in graph.read_log("rviz")

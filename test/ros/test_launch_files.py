import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.parameter import parameter_value_to_python

from firmware_run import run_process
from jmod2 import Config
from jmod2.config import NODE_PARAMETERS
from jmod2_ros.recorder_node import LATCHED_TOPICS
from jmod2_ros.simulator_node import SimulatorParameters
from support import HANG_TIMEOUT, ROOT, find_free_port

NODES = "perception", "mapping", "planner", "follower", "mavlink", "mavros", "px4_dds", "recorder"
DISPLAYS = {
    "Image": "sensor_msgs/msg/Image",
    "PointCloud2": "sensor_msgs/msg/PointCloud2",
    "Path": "nav_msgs/msg/Path",
    "MarkerArray": "visualization_msgs/msg/MarkerArray",
    "Odometry": "nav_msgs/msg/Odometry",
}


def test_the_launch_rviz_and_moveit_files_name_existing_topics_and_parameters(graph):
    options = {
        "mavlink": {"device": f"udpin:127.0.0.1:{find_free_port()}"},
        "recorder": {"bag": graph.directory / "bag"},
    }
    processes = [graph.start_node(name, "__ns:=/mav", f"__node:={name}", **options.get(name, {})) for name in NODES]
    parameters = {
        name: set(graph.call_service(ListParameters, f"/mav/{name}/list_parameters").result.names) for name in NODES
    }
    parameters["simulator"] = {*SimulatorParameters.model_fields}
    node = graph.node
    rviz_config = yaml.safe_load((ROOT / "config" / "jmod2.rviz").read_text())["Visualization Manager"]
    displayed_topics = [
        (item["Topic"], DISPLAYS[item["Class"].removeprefix("rviz_default_plugins/")])
        for item in rviz_config["Displays"][1:]
    ]
    cloud = yaml.safe_load((ROOT / "config" / "moveit" / "sensors_3d.yaml").read_text())["jmod2"]["point_cloud_topic"]
    displayed_topics.append(({"Value": cloud, "Durability Policy": "Volatile"}, DISPLAYS["PointCloud2"]))
    subscribed_topics = [rviz_config["Tools"][1]["Topic"]["Value"]]

    for name in ("sim", "mav"):
        text = (ROOT / "launch" / f"{name}.launch.xml").read_text()
        launch = ElementTree.fromstring(text)
        assert set(re.findall(r"\$\(var (\w+)\)", text)) == {
            item.get("name") for tag in ("arg", "let") for item in launch.iter(tag)
        }
        assert all((ROOT / path).exists() for path in re.findall(r"jmod2_ros\)/([\w/.]+)", text))
        subscribed_topics += [item.get("from") for item in launch.iter("set_remap")]
        for item in launch.iterfind(".//node[@pkg='jmod2_ros']"):
            assert (ROOT / "resource" / "nodes" / item.get("exec")).exists()
            assert set(re.findall(r"-p (\w+):=", item.get("ros_args"))) <= parameters[item.get("exec")]

    graph.wait_until(lambda: all(node.count_subscribers(f"/mav/{topic}") for topic in subscribed_topics))
    graph.wait_until(lambda: all(node.count_publishers(f"/mav/{topic['Value']}") for topic, _ in displayed_topics))
    for topic, message_type in displayed_topics:
        publisher_info = node.get_publishers_info_by_topic(f"/mav/{topic['Value']}")[0]
        assert (publisher_info.topic_type, publisher_info.qos_profile.durability.name) == (
            message_type,
            topic["Durability Policy"].upper().replace(" ", "_"),
        )
    assert all(node.count_publishers(f"/mav/{topic}") for topic in LATCHED_TOPICS if not topic.startswith("/"))
    for process in processes:
        process.terminate()
    for process in processes:
        assert process.wait(HANG_TIMEOUT) == 0
    assert not any("Traceback" in graph.read_log(name) for name in NODES)


def test_the_moveit_files_agree_with_the_planners_defaults():
    from jmod2_ros.planner_node import PlannerParameters

    defaults = PlannerParameters()
    directory = ROOT / "config" / "moveit"
    robot, semantics = (ElementTree.parse(directory / f"mav.{suffix}") for suffix in ("urdf", "srdf"))
    joint = semantics.find("virtual_joint").attrib
    assert (joint["name"], joint["type"], joint["child_link"]) == (
        defaults.moveit_joint,
        "floating",
        robot.find("link").get("name"),
    )
    assert semantics.find("group").get("name") == defaults.moveit_group
    assert float(robot.find(".//sphere").get("radius")) == pytest.approx(Config.from_preset("mav").planner.padding)


def test_the_configuration_knows_each_nodes_own_parameters():
    from jmod2_ros.mapping_node import MappingParameters
    from jmod2_ros.perception_node import PerceptionParameters
    from jmod2_ros.planner_node import PlannerParameters

    sections = Config().model_dump()
    for name, model in zip(sections, (PerceptionParameters, MappingParameters, PlannerParameters), strict=True):
        assert {*sections[name], *NODE_PARAMETERS[name]} == set(model.model_fields)


@pytest.mark.parametrize("name", ["mav", "sim"])
def test_no_launch_default_overrides_a_parameter_file(name):
    launch = ElementTree.parse(ROOT / "launch" / f"{name}.launch.xml")
    defaults = {argument.get("name"): argument.get("default") for argument in launch.iter("arg")}
    for node in launch.iterfind(".//node[@pkg='jmod2_ros']"):
        assert "--params-file $(var config)" in node.get("ros_args")
        assert not any(defaults.get(name) for name in re.findall(r":=\$\(var (\w+)\)", node.get("ros_args")))


@pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 launch is not installed")
def test_under_ros2_launch_an_argument_beats_the_file_which_beats_the_preset(graph):
    port = find_free_port()
    (path := graph.directory / "my vehicle.yaml").write_text(f"""
        /**: {{ros__parameters: {{max_yaw_rate: 0.5, body_frame: body}}}}
        perception: {{mount: 0.2 0 0 0 0 0, clock_offset: 0.03}}
        /uav/planner: {{ros__parameters: {{max_speed: 3, planner: moveit, geofence: [-5, -5, 9.5, 9]}}}}
        /**/mavlink: {{ros__parameters: {{device: "udpin:127.0.0.1:{port}"}}}}""")
    expected = {
        "planner": {
            "max_speed": 2,
            "max_yaw_rate": 0.5,
            "padding": 1,
            "planner": "rrt_connect",
            "geofence": [-5, -5, 9.5, 9],
        },
        "perception": {"mount": "0.1 0 0 0 0 0", "clock_offset": 0.03, "body_frame": "body"},
        "mavlink": {"device": f"udpin:127.0.0.1:{port}", "body_frame": "body", "target_system": 7},
    }
    arguments = (
        f"config:={path}",
        "namespace:=uav",
        "max_speed:=2",
        "mount:=0.1 0 0 0 0 0",
        "target_system:=7",
        "moveit:=false",
    )
    with run_process(["ros2", "launch", "jmod2_ros", "mav.launch.xml", *arguments], graph.directory / "launch"):
        for node, values in expected.items():
            response = graph.call_service(
                GetParameters, f"/uav/{node}/get_parameters", GetParameters.Request(names=list(values))
            )
            assert [np.asarray(parameter_value_to_python(value)).tolist() for value in response.values] == [
                *values.values()
            ]

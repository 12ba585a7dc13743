import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import LaserScan, PointCloud2
from tf2_msgs.msg import TFMessage

from jmod2.geometry.poses import make_pose
from jmod2_ros import conversions
from jmod2_ros.node import LATEST_QOS


def test_mapping_publishes_a_range_scan_in_the_level_frame_of_a_tilted_vehicle(graph):
    graph.start_node("mapping")
    scans = graph.collect_messages(LaserScan, "scan")
    transforms = graph.collect_messages(TFMessage, "/tf")
    pose = make_pose((0, 0, 2), Rotation.from_euler("ZY", (90, 30), degrees=True).as_matrix())
    transform = conversions.make_transform_message(pose, conversions.make_header(0, "odom"), "base_link")
    graph.publish_latched("/tf_static", TFMessage(transforms=[transform]))
    cloud_publisher = graph.node.create_publisher(PointCloud2, "cloud_in", LATEST_QOS)
    cloud = conversions.make_cloud_message(np.array([[-2.5, 0.1, 2.1]]), conversions.make_header(1, "odom"))
    graph.wait_until(lambda: scans and transforms, lambda: cloud_publisher.publish(cloud))
    scan = scans[-1]
    sector = round((np.pi / 2 - scan.angle_min) / scan.angle_increment)
    assert scan.ranges[sector] == pytest.approx(2.35, abs=0.1)
    assert scan.intensities[sector] == 1
    assert np.isnan(scan.ranges[0])
    assert scan.header.frame_id == transforms[-1].transforms[0].child_frame_id == "base_link_level"
    assert transforms[-1].transforms[0].transform.rotation.y == 0

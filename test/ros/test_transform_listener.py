import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from jmod2.geometry.poses import make_pose
from jmod2_ros import conversions
from jmod2_ros.node import ConfiguredNode
from jmod2_ros.transforms import TransformListener
from support import HANG_TIMEOUT


class ListenerNode(Node):
    subscribe = ConfiguredNode.subscribe
    subscribe_to_batches = ConfiguredNode.subscribe_to_batches
    catch_errors = ConfiguredNode.catch_errors


def test_one_callback_adds_every_transform_that_arrived_during_a_slow_frame(graph):
    """With one for each frame, a camera that is faster than perception would never get a pose again."""
    node = ListenerNode("listener", context=graph.node.context)
    tf_buffer = TransformListener(node).buffer
    publisher = graph.node.create_publisher(TFMessage, "/tf", 100)
    graph.wait_until(publisher.get_subscription_count)
    for index in range(50):
        header = conversions.make_header(1 + index / 50, "odom")
        transform = conversions.make_transform_message(make_pose((index, 0, 0), np.eye(3)), header, "base_link")
        publisher.publish(TFMessage(transforms=[transform]))
    assert publisher.wait_for_all_acked(Duration(seconds=HANG_TIMEOUT))
    graph.node.executor.add_node(node)
    graph.wait_until(lambda: tf_buffer.is_dynamic("base_link"))
    assert tf_buffer.lookup_transform("odom", "base_link", None)[0, 3] == 49
    node.destroy_node()

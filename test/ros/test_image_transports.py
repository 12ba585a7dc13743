from sensor_msgs.msg import CompressedImage, Image


def test_a_remapping_to_the_compressed_topic_selects_it_although_the_raw_one_is_published(graph):
    raw_publisher = graph.node.create_publisher(Image, "front/image", 1)
    compressed_publisher = graph.node.create_publisher(CompressedImage, "front/image/compressed", 1)
    graph.start_node("recorder", "camera/image_raw:=front/image/compressed", bag=graph.directory / "bag")
    graph.wait_until(compressed_publisher.get_subscription_count)
    assert not raw_publisher.get_subscription_count()

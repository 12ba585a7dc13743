"""ROS messages, and a bag as a vehicle would record it."""

import functools
import math

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from jmod2.geometry.poses import get_quaternion, invert_pose, parse_mount
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from support import CAMERA, make_camera_pose

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
START_TIME = 1.7e9  # s since 1970
MOUNT = "0.1 0 0 0 0.2 0"  # x, y, z [m], roll, pitch, yaw [rad]


def make_message(message_type, *fields):
    return TYPESTORE.types[message_type.replace("/", "/msg/")](*fields)


def to_nanoseconds(time):
    return round((START_TIME + time) * 1e9)


def make_header(time, frame_id):
    stamp = make_message("builtin_interfaces/Time", *divmod(to_nanoseconds(time), 10**9))
    return make_message("std_msgs/Header", stamp, frame_id)


def make_pose_fields(pose, position_type):
    return make_message(position_type, *pose[:3, 3]), make_message("geometry_msgs/Quaternion", *get_quaternion(pose))


def make_tf_message(time, parent_frame, child_frame, pose):
    transform = make_message("geometry_msgs/Transform", *make_pose_fields(pose, "geometry_msgs/Vector3"))
    stamped = make_message("geometry_msgs/TransformStamped", make_header(time, parent_frame), child_frame, transform)
    return make_message("tf2_msgs/TFMessage", [stamped])


def make_odometry_message(time, body_pose):
    pose = make_message("geometry_msgs/Pose", *make_pose_fields(body_pose, "geometry_msgs/Point"))
    zero_twist = make_message("geometry_msgs/Twist", *[make_message("geometry_msgs/Vector3", 0, 0, 0)] * 2)
    return make_message(
        "nav_msgs/Odometry",
        make_header(time, "odom"),
        "base_link",
        make_message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        make_message("geometry_msgs/TwistWithCovariance", zero_twist, np.zeros(36)),
    )


def make_camera_info(header, focal_length=CAMERA.fx):
    matrix = np.array([focal_length, 0, CAMERA.cx, 0, focal_length, CAMERA.cy, 0, 0, 1])
    intrinsics = "plumb_bob", np.zeros(5), matrix, np.zeros(9), np.zeros(12)
    roi = make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return make_message("sensor_msgs/CameraInfo", header, CAMERA.height, CAMERA.width, *intrinsics, 0, 0, roi)


def make_image_message(header, image):
    height, width, _ = image.shape
    return make_message("sensor_msgs/Image", header, height, width, "rgb8", 0, 3 * width, image.ravel())


def write_messages(path, entries, version=8, compression=None, **options):
    """`entries` holds the receive time, the topic and the message of each."""
    writer = Writer(path, version=version, **options)
    if compression:
        writer.set_compression(*compression)
    with writer as bag:
        types = {topic: message.__msgtype__ for _, topic, message in entries}
        connections = {topic: bag.add_connection(topic, types[topic], typestore=TYPESTORE) for topic in types}
        for time, topic, message in sorted(entries, key=lambda entry: entry[0]):
            bag.write(connections[topic], to_nanoseconds(time), TYPESTORE.serialize_cdr(message, types[topic]))
    return path


def compute_camera_pose(time):
    return make_camera_pose(
        (time, 0.4 * math.sin(time), 1.6), 0.3 * math.sin(2 * time), 0.2 + 0.1 * math.sin(2.9 * time)
    )


@functools.cache
def render_images(count=35):
    """The tests share the result, and must not modify it."""
    renderer = Renderer(make_world("forest", 500), np.random.default_rng(0))
    return [renderer.render(CAMERA, compute_camera_pose(index / 10)).image for index in range(count)]


def write_bag(
    path,
    images,
    mount=MOUNT,
    clock_offset=0.0,
    delay=0.05,
    frame_stride=1,
    focal_length=CAMERA.fx,
    frame_id="optical",
    other_entries=(),
):
    entries = [(-1, "/tf_static", make_tf_message(0, "base_link", "optical", parse_mount(mount)))]
    for time in np.arange(-10, 5 * len(images) + 15) / 50:
        body_pose = compute_camera_pose(time) @ invert_pose(parse_mount(MOUNT))
        entries.append((time + 0.005, "/odom", make_odometry_message(time, body_pose)))
    entries.append((0, "/camera/camera_info", make_camera_info(make_header(0, frame_id), focal_length)))
    for index in range(0, len(images), frame_stride):
        stamp = index / 10 - clock_offset
        message = make_image_message(make_header(stamp, frame_id), images[index])
        entries.append((stamp + delay, "/camera/image_raw", message))
    return write_messages(path, [*entries, *other_entries])

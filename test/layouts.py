"""One recording, saved in the layout of each data set. `views` holds an image, its depth and its pose at 10 Hz."""

import numpy as np
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import get_quaternion, interpolate_poses, invert_pose, make_pose
from jmod2.io.images import write_image
from support import CAMERA

START_TIME = 1_403_636_579  # s since 1970
CAMERA_TO_IMU = make_pose((-0.02, -0.06, 0.01), Rotation.from_euler("xyz", (0.01, 0.03, 1.56)).as_matrix())
KITTI_BASELINE = 0.06  # m from camera 2 to camera 0
EUROC_HEADER = "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"
INTRINSICS = [CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def join_values(*values, delimiter=" "):
    return delimiter.join(map(str, values))


def upsample_poses(views, factor):
    """Pairs of nanoseconds since 1970 and a pose, at `factor` times the frame rate."""
    poses = [pose for _, _, pose in views]
    for step in range(factor * (len(poses) - 1) + 1):
        index = min(step // factor, len(poses) - 2)
        yield (
            START_TIME * 10**9 + step * 10**8 // factor,
            interpolate_poses(*poses[index : index + 2], step / factor - index),
        )


def write_tum_trajectory(path, stamped_poses):
    lines = [join_values(f"{time / 1e9:.6f}", *pose[:3, 3], *get_quaternion(pose)) for time, pose in stamped_poses]
    return write_lines(path, ["# ground truth trajectory", "# timestamp tx ty tz qx qy qz qw", *lines])


def _write_asl(directory, views, convert_image, pose_directory, extra_values):
    times = [time for time, _ in upsample_poses(views, 1)]
    for time, (image, _, _) in zip(times, views, strict=True):
        write_image(directory / f"mav0/cam0/data/{time}.png", convert_image(image))
    write_lines(
        directory / "mav0/cam0/data.csv", ["#timestamp [ns],filename\r", *(f"{time},{time}.png\r" for time in times)]
    )
    lines = [EUROC_HEADER + "".join(f", v_RS_R_{'xyz'[index % 3]} [m s^-1]" for index in range(len(extra_values)))]
    for time, pose in upsample_poses(views, 20):
        imu_pose = pose @ invert_pose(CAMERA_TO_IMU)
        lines.append(
            join_values(time, *imu_pose[:3, 3], *np.roll(get_quaternion(imu_pose), 1), *extra_values, delimiter=",")
        )
    write_lines(directory / "mav0" / pose_directory / "data.csv", lines)


def write_euroc(directory, views):
    _write_asl(directory, views, lambda image: image, "state_groundtruth_estimate0", [0] * 9)
    lines = ["sensor_type: camera", "T_BS:", "  cols: 4", "  rows: 4", f"  data: {CAMERA_TO_IMU.ravel().tolist()}"]
    lines += [f"resolution: {list(CAMERA.size)}", "camera_model: pinhole", f"intrinsics: {INTRINSICS} #fu, fv, cu, cv"]
    lines += ["distortion_model: radial-tangential", "distortion_coefficients: [0, 0, 0, 0]"]
    write_lines(directory / "mav0/cam0/sensor.yaml", lines)
    return directory


def write_tum_vi(directory, views):
    _write_asl(directory, views, lambda image: image * np.uint16(256), "mocap0", [])
    lines = ["cam0:", f"  T_cam_imu: {invert_pose(CAMERA_TO_IMU).tolist()}", f"  intrinsics: {INTRINSICS}"]
    lines += [f"  resolution: {list(CAMERA.size)}", "  distortion_model: radtan", "  distortion_coeffs: [0, 0, 0, 0]"]
    write_lines(directory / "dso/camchain.yaml", lines)
    return directory


def write_tum_rgbd(directory, views):
    """Each depth image is stamped 12 ms after its colour image."""
    lists = {"rgb": ["# color images"], "depth": ["# depth maps"]}
    for index, (image, depth, _) in enumerate(views):
        depth_values = np.where(depth < 13, depth * 5000 + 0.5, 0).astype(np.uint16)
        for name, delay, values in (("rgb", 0, image), ("depth", 0.012, depth_values)):
            stamp = f"{START_TIME + index / 10 + delay:.6f}"
            write_image(directory / name / f"{stamp}.png", values)
            lists[name].append(f"{stamp} {name}/{stamp}.png")
    for name, lines in lists.items():
        write_lines(directory / f"{name}.txt", lines)
    write_tum_trajectory(directory / "groundtruth.txt", upsample_poses(views, 10))
    return directory


def write_kitti(directory, views):
    """Returns the sequence's directory. Its poses are in `directory/poses/00.txt`."""
    sequence_directory = directory / "sequences/00"
    for index, (image, _, _) in enumerate(views):
        write_image(sequence_directory / f"image_2/{index:06}.png", image)
    write_lines(sequence_directory / "times.txt", [f"{index / 10:e}" for index in range(len(views))])
    camera_0_to_2 = make_pose((KITTI_BASELINE, 0, 0), np.eye(3))
    transforms = {"P0": np.eye(4), "P1": np.eye(4), "P2": camera_0_to_2, "P3": np.eye(4), "Tr": np.eye(4)}
    lines = [join_values(f"{name}:", *(CAMERA.matrix @ pose[:3]).ravel()) for name, pose in transforms.items()]
    write_lines(sequence_directory / "calib.txt", lines)
    write_lines(directory / "poses/00.txt", [join_values(*(pose @ camera_0_to_2)[:3].ravel()) for _, _, pose in views])
    return sequence_directory

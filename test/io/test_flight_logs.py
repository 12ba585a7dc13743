from functools import partial

import numpy as np
import pytest
from log_writers import RECEIVE_TIME, write_dataflash, write_tlog, write_ulog
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import make_pose
from jmod2.io import flight_logs
from jmod2.io.flight_logs import dataflash
from jmod2.io.pose_association import read_pose_file
from jmod2_planner.common.errors import InputError

STAMPS = 10 + np.arange(100) / 25
WRITERS = {
    "ulog": write_ulog,
    "dataflash": write_dataflash,
    "dataflash_second_core": partial(write_dataflash, primary_core=1),
    "tlog": write_tlog,
    "tlog_geodetic": partial(write_tlog, is_geodetic=True),
}


def compute_poses(stamps):
    """From the origin, through more than a full turn of yaw."""
    rotations = [Rotation.from_euler("xyz", (0.2 * np.sin(t), 0.1, 2 * t)).as_matrix() for t in stamps - 10]
    return np.array(
        [make_pose((3 * t, -t * t, t / 2), rotation) for t, rotation in zip(stamps - 10, rotations, strict=True)]
    )


POSES = compute_poses(STAMPS)


def read_trajectory(path):
    return read_pose_file(path).trajectory


@pytest.mark.parametrize("name", WRITERS)
def test_reads_the_body_poses_in_enu_whatever_the_suffix(tmp_path, name):
    queries = np.linspace(10.1, 13.9, 20)
    poses = read_trajectory(WRITERS[name](tmp_path / "log", STAMPS, POSES)).interpolate_poses(queries)
    tolerance = 0.01 if name == "tlog_geodetic" else 1e-3  # Latitude has steps of 1.1 cm.
    assert np.abs(poses - compute_poses(queries)).max() < tolerance


@pytest.mark.parametrize("write_log", [write_ulog, write_dataflash, write_tlog])
def test_a_log_that_is_cut_off_keeps_its_first_part(tmp_path, write_log):
    path = write_log(tmp_path / "log", STAMPS, POSES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    assert read_trajectory(path).stamps[:70] == pytest.approx(STAMPS[:70], abs=1e-3)


@pytest.mark.parametrize("write_log", [write_dataflash, write_tlog])
def test_skips_a_damaged_part(tmp_path, write_log, monkeypatch):
    monkeypatch.setattr(dataflash, "CHUNK_SIZE", 1000)
    content = write_log(tmp_path / "log", STAMPS, POSES).read_bytes()
    (tmp_path / "log").write_bytes(content[:3001] + b"\xa3\x95\xfd\x00" * 20 + content[3100:])
    trajectory = read_trajectory(tmp_path / "log")
    assert len(trajectory) > 95
    assert trajectory.positions == pytest.approx(compute_poses(trajectory.stamps)[:, :3, 3], abs=1e-3)


@pytest.mark.parametrize("write_log", [write_ulog, write_dataflash])
def test_starts_when_the_position_becomes_valid(tmp_path, write_log):
    assert read_trajectory(write_log(tmp_path / "log", STAMPS, POSES, valid_stamp=12)).stamps[0] == pytest.approx(12)


@pytest.mark.parametrize("write_log", [write_ulog, write_dataflash])
def test_refuses_a_log_without_a_valid_position(tmp_path, write_log):
    with pytest.raises(InputError, match="no valid position"):
        read_trajectory(write_log(tmp_path / "log", STAMPS, POSES, valid_stamp=99))


def test_reports_an_estimator_reset(tmp_path):
    assert read_trajectory(write_ulog(tmp_path / "log", STAMPS, POSES, reset_stamp=12)).reset_stamps == pytest.approx(
        [12]
    )


def append_tlog(path, **options):
    path.write_bytes(
        write_tlog(path, STAMPS, POSES).read_bytes() + write_tlog(path, STAMPS - 9, POSES, **options).read_bytes()
    )
    return path


def test_the_clock_of_a_tlog_continues_through_a_reboot(tmp_path):
    trajectory = read_trajectory(append_tlog(tmp_path / "log", boot_time=RECEIVE_TIME + 60))
    assert trajectory.stamps == pytest.approx([*STAMPS, *(STAMPS + 51)], abs=2e-3)
    assert trajectory.reset_stamps == pytest.approx([61], abs=2e-3)


def test_refuses_a_tlog_of_two_vehicles(tmp_path):
    with pytest.raises(InputError, match=r"vehicles \[1, 2\]"):
        read_trajectory(append_tlog(tmp_path / "log", system_id=2))


def test_refuses_a_log_past_the_size_limit(tmp_path):
    with write_ulog(tmp_path / "log", STAMPS, POSES).open("ab") as file:
        file.truncate(flight_logs.MAX_FILE_SIZE + 1)
    with pytest.raises(InputError, match="larger than 4 GB"):
        read_trajectory(tmp_path / "log")

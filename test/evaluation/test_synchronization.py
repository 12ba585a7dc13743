import numpy as np
import pytest
from layouts import write_tum_trajectory
from log_writers import write_dataflash, write_tlog, write_ulog
from scipy.spatial.transform import Rotation

from jmod2.cli.inputs import open_input, read_validated_frames
from jmod2.evaluation import synchronization
from jmod2.geometry.poses import invert_pose, parse_mount
from jmod2.io.videos import open_video_writer
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2_planner.common.errors import InputError
from support import CAMERA, make_camera_pose

FRAME_STAMPS = np.arange(50) / 10
LOG_TIMES = np.arange(-8, 12, 0.04)  # s on the video's clock
CLOCK_OFFSET = 40.013  # s
MOUNT = "0 0 0 0.1 0.5 -0.2"


def compute_pose(time):
    yaw = 0.3 * np.sin(1.7 * time) + 0.1 * np.sin(0.5 * time**2)
    return make_camera_pose((time, 0.4 * np.sin(time), 1.6), yaw, 0.2 + 0.1 * np.sin(2.9 * time))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("flight") / "flight.mp4"
    renderer = Renderer(make_world("forest", 500), np.random.default_rng(0))
    with open_video_writer(path, 10, CAMERA.size) as add_frame:
        for stamp in FRAME_STAMPS:
            add_frame(renderer.render(CAMERA, compute_pose(stamp)).image)
    return path


@pytest.fixture
def open_flight(video, tmp_path):
    def write_and_open(
        write_log=write_ulog, times=LOG_TIMES, compute_pose=compute_pose, mount=MOUNT, drift=0.0, **options
    ):
        poses = [compute_pose(time) @ invert_pose(parse_mount(mount)) for time in times]
        path = write_log(tmp_path / "log", times * (1 + drift) + CLOCK_OFFSET, poses)
        return open_input(video, hfov=np.degrees(CAMERA.hfov), poses=path, **options)

    return write_and_open


def assert_poses_match(recording):
    """A pose error of 1 cm and 0.02 rad moves a point at 8 m by less than a voxel."""
    poses = np.array([frame.pose for frame in recording.frames])
    expected = np.array([compute_pose(stamp) for stamp in FRAME_STAMPS])
    assert np.abs(poses[:, :3, 3] - expected[:, :3, 3]).max() < 0.01
    assert Rotation.from_matrix(poses[:, :3, :3].transpose(0, 2, 1) @ expected[:, :3, :3]).magnitude().max() < 0.02


@pytest.mark.parametrize(
    ("write_log", "mount"),
    [(write_ulog, MOUNT), (write_dataflash, "0 0 0 3.14 0 0"), (write_tlog, "0 0 0 0 1.57 1.57")],
)
def test_finds_the_clock_offset_and_the_mount_of_a_video_and_a_log(open_flight, caplog, write_log, mount):
    assert_poses_match(open_flight(write_log, mount=mount))
    assert "--clock-offset 40.01" in caplog.text


def test_finds_the_mount_at_a_given_clock_offset(open_flight):
    assert_poses_match(open_flight(clock_offset=CLOCK_OFFSET))


def test_finds_the_drift_from_windows_of_a_long_video(open_flight, monkeypatch):
    monkeypatch.setattr(synchronization, "WINDOW_COUNT", 2)
    monkeypatch.setattr(synchronization, "WINDOW_DURATION", 1.8)
    monkeypatch.setattr(synchronization, "MIN_DRIFT_SPAN", 4.0)
    assert_poses_match(open_flight(drift=0.01))


def test_finds_the_offset_of_a_log_that_starts_during_the_video(open_flight):
    assert open_flight(times=LOG_TIMES[LOG_TIMES > 2]).poses.clock.offset == pytest.approx(CLOCK_OFFSET, abs=0.01)


def test_refuses_the_log_of_another_flight(open_flight):
    with pytest.raises(InputError, match="Cannot synchronize"):
        open_flight(compute_pose=lambda time: make_camera_pose((time, 0, 2), np.sin(0.4 * time)))


def test_refuses_a_log_that_repeats_the_motion(open_flight):
    with pytest.raises(InputError, match="fit equally well.*--clock-offset"):
        open_flight(compute_pose=lambda time: compute_pose(time % 6))


def test_names_the_convention_of_a_text_trajectory_on_another_clock(open_flight):
    def write_inverted_poses(path, stamps, _):
        poses = [invert_pose(compute_pose(time)) for time in LOG_TIMES]
        return write_tum_trajectory(path, zip(stamps * 1e9, poses, strict=True))

    with pytest.raises(InputError, match="Pass --invert-poses"):
        list(read_validated_frames(open_flight(write_inverted_poses)))


def test_check_takes_a_video_and_a_log(video, tmp_path, run_command):
    poses = [compute_pose(time) @ invert_pose(parse_mount(MOUNT)) for time in LOG_TIMES]
    log = write_ulog(tmp_path / "log.ulg", LOG_TIMES + CLOCK_OFFSET, poses)
    output = run_command("check", video, "--poses", log, "--hfov", 81.5)
    assert [line.split()[:2] for line in output.splitlines()] == [
        ["ok", subject] for subject in ("calibration", "camera", "poses", "mounting", "clock", "speed")
    ]

import numpy as np
import pytest

pytest.importorskip("torch")

from jmod2.geometry.camera import Camera  # noqa: E402
from jmod2.perception.inference import REFERENCE_FOCAL  # noqa: E402
from jmod2.sim.textures import Textures  # noqa: E402
from jmod2.training.dataset import FrameDataset  # noqa: E402
from jmod2.training.generate import write_frame, write_world  # noqa: E402


def test_depth_targets_are_centred_on_the_output_pixels(tmp_path):
    rows, columns = np.indices((32, 32))
    depth = 20 + 0.1 * rows + 0.2 * columns
    Camera(32, 32, REFERENCE_FOCAL, REFERENCE_FOCAL, 15.5, 15.5).save(tmp_path / "camera.yaml")
    write_frame(tmp_path, 0, np.zeros((32, 32, 3), np.uint8), depth, depth < 0)
    frames = FrameDataset([tmp_path])
    rng = np.random.default_rng(0)
    targets = np.array([frames.get_sample(0, rng).log_depth.exp().numpy() for _ in range(200)])
    is_mirrored = targets[:, 0, 0] > targets[:, 0, -1]
    expected = depth.reshape(16, 2, 16, 2).mean(axis=(1, 3))
    assert targets[~is_mirrored].mean(axis=0) == pytest.approx(expected, abs=0.03)


def test_frames_with_hazards_follow_from_their_seed_and_differ_from_plain_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("jmod2.training.generate.FRAMES_PER_WORLD", 2)
    depths = []
    for index, kind in enumerate(("hazards", "hazards", "frames")):
        write_world(tmp_path / str(index), 0, Textures(), kind, 3)
        depths.append([frame.depth for frame in FrameDataset(list((tmp_path / str(index)).iterdir()))])
    assert np.shape(depths) == (3, 2, 160, 256)
    assert np.array_equal(depths[0], depths[1], equal_nan=True)
    assert not np.array_equal(depths[0], depths[2], equal_nan=True)

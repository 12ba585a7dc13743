import zlib

import cv2
import numpy as np
import pytest

from jmod2.geometry.camera import Camera
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.png import write_depth


@pytest.mark.parametrize("size", [(64, 48), (333, 201), (1920, 1080)])
@pytest.mark.parametrize("distortion", [(), (-0.2, 0.03, 0, 0)])
def test_opencv_decodes_the_upsampled_depth(size, distortion, tmp_path):
    rectifier = Rectifier(Camera(*size, 0.7 * size[0], 0.7 * size[0], size[0] / 2, size[1] / 2, distortion))
    values = np.random.default_rng(0).integers(65536, size=(80, 128), dtype=np.uint16)
    path = tmp_path / "depth.png"
    write_depth(path, *rectifier.restore_rows(values))
    assert np.array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), rectifier.restore_map(values))
    assert len(zlib.decompress(path.read_bytes()[41:-16])) == size[1] * (1 + 2 * size[0])

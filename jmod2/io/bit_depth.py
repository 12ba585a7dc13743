"""16-bit images as 8-bit ones. Drivers put 10, 12 or 14 bits into the low end of 16, and do not say how many."""

import cv2
import numpy as np

from jmod2_planner.common.arrays import Array

LOW_BIT_DEPTHS = (10, 12, 14)
CONTAINER_BIT_DEPTH = 16
SAMPLE_STRIDE = 3  # pixels
# Hot pixels, and those that hold a camera's metadata, may exceed the bit depth.
MAX_OUTLIER_FRACTION = 0.002
# What 8-bit data that was expanded to 10, 12, 14 or 16 bits is a multiple of.
EXPANSION_FACTORS = {4: 10, 16: 12, 64: 14, 256: 16, 257: 16}
THUMBNAIL_SIZE = (16, 12)  # pixels
# A frame has structure if its thumbnail keeps this fraction of its standard deviation. Noise averages out.
MIN_STRUCTURE_FRACTION = 0.4
MIN_CONTRAST = 0.01  # standard deviation of the thumbnail, as a fraction of the full scale
MAX_FULL_SCALE_GROWTH = 1.04  # factor per frame
MAX_MEAN_LEVEL = 0.7  # of the full scale, while that grows


def _estimate_bit_depth(samples: Array) -> int:
    max_outlier_count = MAX_OUTLIER_FRACTION * samples.size
    for bit_depth in LOW_BIT_DEPTHS:
        if np.count_nonzero(samples >= 1 << bit_depth) <= max_outlier_count:
            return bit_depth
    return CONTAINER_BIT_DEPTH


def _has_structure(samples: Array, full_scale: int) -> bool:
    levels = np.minimum(samples, full_scale - 1).astype(np.float32).reshape(*samples.shape[:2], -1).mean(axis=2)
    contrast = cv2.resize(levels, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).std()
    return float(contrast) >= max(MIN_STRUCTURE_FRACTION * float(levels.std()), MIN_CONTRAST * full_scale)


class BitDepthConverter:
    """Converts the frames of one stream. The estimate of its bit depth never falls, so a dark frame stays dark."""

    def __init__(self) -> None:
        self._bit_depth: int | None = None
        self._full_scale = float(1 << CONTAINER_BIT_DEPTH)

    def convert_frame(self, image: Array) -> Array:
        """`image` as `uint8`. Until one has structure, frames count as 16-bit, so that noise is not amplified."""
        if image.dtype.itemsize == 1:
            return image
        self._update_full_scale(np.ascontiguousarray(image[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]))
        # The offset turns OpenCV's rounding into truncation, as in a bit shift.
        return cv2.convertScaleAbs(image, alpha=256 / self._full_scale, beta=-0.499)

    def _update_full_scale(self, samples: Array) -> None:
        bit_depth = _estimate_bit_depth(samples)
        if self._bit_depth is None:
            bit_depth = max(bit_depth, EXPANSION_FACTORS.get(int(np.gcd.reduce(samples, axis=None)), 0))
            if _has_structure(samples, 1 << bit_depth):
                self._bit_depth = bit_depth
                self._full_scale = 1 << bit_depth
            return
        self._bit_depth = max(self._bit_depth, bit_depth)
        if self._full_scale < 1 << self._bit_depth:
            # As under automatic exposure, brightness changes gradually unless the frame would saturate.
            full_scale = max(self._full_scale * MAX_FULL_SCALE_GROWTH, float(samples.mean()) / MAX_MEAN_LEVEL)
            self._full_scale = min(full_scale, 1 << self._bit_depth)

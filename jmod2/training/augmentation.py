"""Making a rendering look as if a real camera had taken it."""

import cv2
import numpy as np

from jmod2_planner.common.arrays import Array


def augment_image(image: Array, rng: np.random.Generator, noise_rng: np.random.Generator) -> Array:
    """The image as some real camera might give it: other colours and exposure, blur, noise, JPEG.

    `rng` chooses the camera, and `noise_rng` its noise.
    """
    saturation = 0.0 if rng.random() < 0.15 else rng.uniform(0.4, 1.3)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    colours = (np.eye(3) + (saturation > 0) * (rng.normal(0, 0.025, (3, 3)) + np.diag(rng.normal(0, 0.06, 3)))) @ mixing
    exposure = (rng.uniform(80, 150) / (image[::8, ::8].mean() + 1)) ** rng.random() * rng.uniform(0.75, 1.25)
    shading = cv2.resize(
        rng.normal(1, rng.uniform(0, 0.15), (3, 4, 1)).repeat(3, 2).astype(np.float32), image.shape[1::-1]
    )
    image = cv2.multiply(cv2.transform(image, colours * exposure), shading, dtype=cv2.CV_8U)
    black = rng.uniform(-15, 30)
    curve = black + (255 - black) * np.linspace(0, 1, 256) ** rng.uniform(0.7, 1.4)
    image = cv2.LUT(image, np.clip(curve, 0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.4), sigmaY=rng.uniform(0.3, 1.0))
        image = blurred if rng.random() < 0.65 else cv2.addWeighted(image, 1.8, blurred, -0.8, 0)
    if rng.random() < 0.6:
        level = int(rng.integers(1, 10))
        image = cv2.add(image, noise_rng.integers(-level, level + 1, image.shape, np.int8), dtype=cv2.CV_8U)
    if rng.random() < 0.3:
        packed = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])[1]
        image = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return image

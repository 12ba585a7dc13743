"""Writes the textures of yard.sdf beside this file. They share no code with the training data's textures."""

from pathlib import Path

import numpy as np
from PIL import Image

SIZE = 256  # px
JOINT_WIDTH = 2  # px
rng = np.random.default_rng(0)


def make_noise(exponent: float, stretch: float = 1.0) -> np.ndarray:
    """Periodic noise of unit variance, with an amplitude of frequency ** -exponent and features `stretch` as wide."""
    frequencies = np.fft.fftfreq(SIZE, 1 / SIZE)
    radii = np.maximum(np.hypot(frequencies[:, None], stretch * frequencies), 2)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(SIZE, SIZE))) * radii**-exponent).real
    return (noise - noise.mean()) / noise.std()


def make_bond(row_count: int, column_count: int) -> np.ndarray:
    """The brightness of a running bond, with a random shade for each unit and dark joints."""
    y, x = np.indices((SIZE, SIZE))
    rows, row_offsets = np.divmod(y, SIZE // row_count)
    width = SIZE // column_count
    columns, column_offsets = np.divmod((x + rows % 2 * width // 2) % SIZE, width)
    shades = rng.uniform(0.7, 1.2, (row_count, column_count))[rows, columns]
    return np.where(np.minimum(row_offsets, column_offsets) < JOINT_WIDTH, 0.45, shades)


def write_texture(name: str, colour: tuple[int, int, int], brightness: np.ndarray) -> None:
    pixels = (brightness[..., None] * colour).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(Path(__file__).with_name(f"{name}.jpg"), quality=80)


write_texture("grass", (105, 130, 70), 1 + 0.2 * make_noise(0.9))
write_texture("concrete", (165, 160, 150), 1 + 0.15 * make_noise(1.0))
write_texture("bricks", (170, 95, 70), make_bond(32, 8) * (1 + 0.1 * make_noise(1.0)))
write_texture("planks", (185, 145, 90), make_bond(16, 2) * (1 + 0.12 * make_noise(0.8, stretch=6)))

"""Surface and sky textures: procedural, with photographs mixed in where a directory is given."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from jmod2.geometry.array_types import Image
from jmod2.io.images import list_images, read_image
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

TEXTURE_SIZE = 256  # px
SKY_SIZE = (1024, 512)  # px
# The subdirectories of photographs for each surface type.
SUBDIRECTORIES = {
    "ground": ("ground", "grass", "gravel", "leaves"),
    "road": ("asphalt", "paving", "concrete", "gravel"),
    "floor": ("paving", "wood_metal", "concrete"),
    "wall": ("brick", "concrete", "rock", "wood_metal"),
    "bark": ("bark",),
    "leaves": ("leaves", "grass"),
}
# The two ends of the RGB range of each surface type. Other types take any colour.
COLOUR_RANGES = {
    "ground": ((70, 110, 45), (140, 115, 80)),
    "road": ((70, 70, 75), (160, 155, 145)),
    "bark": ((70, 52, 38), (135, 120, 100)),
    "leaves": ((40, 90, 35), (120, 145, 55)),
}


def make_noise(
    rng: np.random.Generator,
    spectral_slope: float,
    anisotropy: float = 1.0,
    size: tuple[int, int] = (TEXTURE_SIZE, TEXTURE_SIZE),
) -> Array:
    """Tiling noise of unit variance whose amplitude falls as frequency to the power of `spectral_slope`."""
    frequency = np.hypot(np.fft.fftfreq(size[1])[:, None] * anisotropy, np.fft.rfftfreq(size[0]))
    frequency[0, 0] = np.inf
    field = np.fft.irfft2(np.exp(2j * np.pi * rng.random(frequency.shape)) / frequency**spectral_slope)
    return np.asarray(field / field.std(), dtype=np.float32)


def _make_pattern(rng: np.random.Generator, surface_type: str) -> Array:
    """Brightness of bricks, tiles, windows or printed patches."""
    rows, columns = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE]
    if surface_type == "thing":
        patches = np.ones((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
        for x, y, width, height in rng.integers(0, TEXTURE_SIZE, (rng.integers(0, 25), 4)):
            patches[y : y + height // 3, x : x + width // 3] = rng.uniform(0.2, 1.6)
        return patches
    height, width = 2 ** rng.integers(6, 8, 2) if surface_type == "facade" else np.sort(2 ** rng.integers(4, 8, 2))
    if surface_type == "facade":
        is_window = (rows % height < height * rng.uniform(0.3, 0.7)) & (columns % width < width * rng.uniform(0.3, 0.9))
        return np.where(is_window, rng.uniform(0.2, 0.6), 1.0)
    columns = (columns + rng.integers(2) * (rows // height) * width // 2) % TEXTURE_SIZE
    tile_brightness = rng.normal(1, 0.1, (TEXTURE_SIZE, TEXTURE_SIZE))[rows // height, columns // width]
    return np.where((rows % height < 2) | (columns % width < 2), rng.uniform(0.4, 1.4), tile_brightness)


@lru_cache(maxsize=512)
def _load_photograph(path: Path, size: tuple[int, int]) -> Image:
    return cv2.resize(read_image(path), size, interpolation=cv2.INTER_AREA)


class Textures:
    """Draws textures at random. Photographs in `directory/sky` are panoramas of the sky; all others are surfaces."""

    def __init__(self, directory: Path | None = None) -> None:
        directories = (
            [directory, *sorted(filter(Path.is_dir, directory.rglob("*")))] if directory and directory.is_dir() else []
        )
        photographs = [path for subdirectory in directories for path in list_images(subdirectory)]
        if directory and not photographs:
            raise InputError(f"{directory} contains no images to use as textures.")
        self._skies = [path for path in photographs if path.parent.name == "sky"]
        self._surfaces = [path for path in photographs if path.parent.name != "sky"]

    def make_surface(self, rng: np.random.Generator, surface_type: str) -> Image:
        """A tiling RGB square. The pale `paint` and `plastic`, which has any colour, are nearly textureless."""
        if surface_type == "plastic":
            colour = rng.uniform(25, 240) * rng.permutation([1, *rng.uniform(0.15, 1, 2)])
            return np.clip(colour * (1 + 0.01 * make_noise(rng, 1.4)[..., None]), 0, 255).astype(np.uint8)
        if surface_type == "window":
            return cv2.resize(self.make_sky(rng)[: SKY_SIZE[1] // 2, : SKY_SIZE[0] // 3], (TEXTURE_SIZE, TEXTURE_SIZE))
        if self._surfaces and surface_type not in ("paint", "facade") and rng.random() < 0.75:
            matching = [path for path in self._surfaces if path.parent.name in SUBDIRECTORIES.get(surface_type, ())]
            paths = matching if matching and rng.random() < 0.93 else self._surfaces
            gain = rng.uniform(0.8, 1.5) * rng.normal(1, 0.06, 3)
            return np.clip(
                _load_photograph(paths[rng.integers(len(paths))], (TEXTURE_SIZE, TEXTURE_SIZE)) * gain, 0, 255
            ).astype(np.uint8)
        if surface_type in COLOUR_RANGES:
            first_colour, second_colour = np.array(COLOUR_RANGES[surface_type], np.float32) * rng.normal(1, 0.1, (2, 3))
            colour = (
                first_colour
                + (second_colour - first_colour) * np.clip(rng.random() + 0.25 * make_noise(rng, 1.5), 0, 1)[..., None]
            )
        else:
            brightness = rng.uniform(30 if surface_type == "thing" else 110, 235)
            colour = brightness * rng.normal(1, rng.choice([0.02, 0.06, 0.25]), 3)
        contrast = (
            0.004
            if surface_type == "paint"
            else rng.uniform(0.12, 0.3)
            if surface_type in COLOUR_RANGES
            else rng.uniform(0.02, 0.15)
        )
        detail = 1 + contrast * make_noise(rng, rng.uniform(0.9, 1.4), 5.0 if surface_type == "bark" else 1.0)
        if surface_type in ("wall", "floor", "facade", "thing"):
            detail = detail * _make_pattern(rng, surface_type)
        return np.clip(colour * detail[..., None], 0, 255).astype(np.uint8)

    def make_sky(self, rng: np.random.Generator) -> Image:
        """An equirectangular RGB panorama, from clear to overcast."""
        if self._skies and rng.random() < 0.5:
            return np.roll(
                _load_photograph(self._skies[rng.integers(len(self._skies))], SKY_SIZE), rng.integers(SKY_SIZE[0]), 1
            )
        elevation = np.sqrt(np.abs(np.linspace(1, -1, 128)))[:, None, None]
        clear = (205, 220, 235) + elevation * np.array([-120, -80, -15]) * rng.uniform(0.4, 1.2)
        cloud = np.clip(rng.uniform(-1, 1.5) + 0.6 * make_noise(rng, 1.6, 0.4, (256, 128)), 0, 1)[..., None]
        grey = rng.uniform(190, 270) + rng.uniform(0, 14) * make_noise(rng, 1.7, 0.4, (256, 128))[..., None]
        return cv2.resize(np.clip(clear + cloud * (grey - clear), 0, 255).astype(np.uint8), SKY_SIZE)

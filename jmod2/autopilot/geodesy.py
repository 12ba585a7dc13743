"""Latitude and longitude in the world frame."""

import math

import numpy as np
from pydantic import BaseModel

from jmod2_planner import InputError
from jmod2_planner.common.arrays import Position


class GeodeticFrame(BaseModel, frozen=True):
    """An autopilot's home position, both in the world frame and on the sphere that the autopilot uses."""

    position: tuple[float, float, float]
    latitude: float  # °
    longitude: float  # °
    earth_radius: float  # m

    def compute_position(self, latitude: float, longitude: float, height: float = 0.0) -> Position:
        """`height` [m] counts from the home position."""
        if not (abs(latitude) <= 90 and abs(longitude) <= 180):
            raise InputError(f"Latitude {latitude:g} and longitude {longitude:g} must be within ±90° and ±180°.")
        north = self.earth_radius * math.radians(latitude - self.latitude)
        east = self._compute_parallel_radius(latitude) * math.radians(math.remainder(longitude - self.longitude, 360))
        return np.add(self.position, (east, north, height))

    def compute_coordinates(self, x: float, y: float) -> tuple[float, float]:
        """Latitude and longitude [°]."""
        latitude = self.latitude + math.degrees((y - self.position[1]) / self.earth_radius)
        longitude = self.longitude + math.degrees((x - self.position[0]) / self._compute_parallel_radius(latitude))
        return latitude, math.remainder(longitude, 360)

    def _compute_parallel_radius(self, latitude: float) -> float:
        return self.earth_radius * math.cos(math.radians(latitude + self.latitude) / 2)

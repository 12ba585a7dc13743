"""The map's parameters."""

from pydantic import Field, model_validator

from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError

DEFAULT_MIN_RANGE = 0.05  # m


class MappingConfig(ConfigModel):
    resolution: float = Field(0.2, ge=0.01, le=10, description="Edge length of a voxel [m]")
    min_range: float = Field(DEFAULT_MIN_RANGE, ge=0, description="Points nearer to the sensor are ignored [m]")
    max_range: float = Field(15.0, gt=0, le=200, description="Rays are truncated at this range [m]")

    @model_validator(mode="after")
    def _check_ranges(self) -> "MappingConfig":
        if self.min_range >= self.max_range:
            raise ConfigurationError(f"min_range ({self.min_range:g}) must be below max_range ({self.max_range:g}).")
        return self

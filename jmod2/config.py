"""The configuration of all nodes, from defaults, presets and ROS parameter files."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Field

from jmod2.parameter_files import read_node_parameters
from jmod2.perception.pipeline import PerceptionConfig
from jmod2_planner import MappingConfig, PlannerConfig
from jmod2_planner.common.configuration import ConfigModel
from jmod2_planner.common.errors import ConfigurationError, Error, suggest_name
from jmod2_planner.common.file_io import PathLike

PRESET_DIRECTORY = Path(str(files("jmod2.presets") / "jmod2.yaml")).parent
# The parameters that each section's node has besides the section's own.
NODE_PARAMETERS = {
    "perception": ("mount", "body_frame", "clock_offset"),
    "mapping": ("map_file", "body_frame", "scan_height", "moveit_scene"),
    "planner": ("planner", "moveit_group", "moveit_joint"),
}


class Config(ConfigModel):
    perception: PerceptionConfig = Field(default_factory=PerceptionConfig)
    mapping: MappingConfig = Field(default_factory=MappingConfig)
    planner: PlannerConfig = Field(default_factory=PlannerConfig)

    @classmethod
    def from_file(cls, path: PathLike) -> Config:
        """The defaults, overridden by a parameter file."""
        return cls().with_file(path)

    @classmethod
    def from_preset(cls, name: str) -> Config:
        """One of the shipped parameter files."""
        paths = {path.stem: path for path in PRESET_DIRECTORY.glob("*.yaml")}
        if name not in paths:
            raise ConfigurationError(f"Unknown preset '{name}'. {suggest_name(name, paths)}")
        return cls.from_file(paths[name])

    def with_values(self, **sections: dict[str, Any]) -> Config:
        """A copy with some parameters changed."""
        current = self.model_dump()
        return Config(**current | {name: current.get(name, {}) | values for name, values in sections.items()})

    def with_file(self, path: PathLike) -> Config:
        """A copy overridden by a parameter file. Other nodes' sections are ignored."""
        sections = self.model_dump()
        for node_name, section in sections.items():
            values = read_node_parameters(path, node_name, [*section, *NODE_PARAMETERS[node_name]])
            section.update({name: value for name, value in values.items() if name in section})
        try:
            return Config(**sections)
        except Error as error:
            raise ConfigurationError(f"{path}: {error}") from None

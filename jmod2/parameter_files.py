"""Reads one node's parameters from a ROS parameter file, for the nodes, the command line and Python alike."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

import yaml

from jmod2_planner.common.errors import ConfigurationError, Error, suggest_name
from jmod2_planner.common.file_io import PathLike, read_yaml

NODE_NAMES = (
    "perception",
    "mapping",
    "planner",
    "follower",
    "mavlink",
    "mavros_link",
    "px4_dds",
    "recorder",
    "locator",
    "simulator",
    "takeoff",
)
# Every node has these, and those under QOS_PREFIX.
COMMON_PARAMETERS = "world_frame", "use_sim_time", "start_type_description_service"
QOS_PREFIX = "qos_overrides."
MIN_TYPO_SIMILARITY = 0.85  # of a parameter name, as `difflib` measures it
MIN_NAME_SIMILARITY = 0.75  # of a node name


class _MergingLoader(yaml.SafeLoader):
    """As in ROS, a key that occurs twice adds to its first section, and does not replace it."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        merged: dict[Any, Any] = {}
        for key, value in self.construct_pairs(node, deep=True):
            merged = _merge_mappings(merged, {str(key): value})
        return merged


def _merge_mappings(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _merge_mappings(first.get(key), value) for key, value in second.items()}


class FileSection(NamedTuple):
    """`namespace` and `name` may hold ROS's wildcards. A name without a namespace applies in any."""

    namespace: str
    name: str
    values: dict[str, Any]

    @property
    def pattern(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_for_all_nodes(self) -> bool:
        return self.name in ("*", "**")

    @property
    def fixed_namespace(self) -> str:
        """The namespace without its wildcards, or empty if the section is for any."""
        tokens = [token for token in self.namespace.split("/")[1:] if "*" not in token]
        return "/" + "/".join(tokens) if tokens or not (self.namespace or self.is_for_all_nodes) else ""

    def matches_node(self, full_name: str) -> bool:
        tokens = {"*": r"/\w+", "**": r"(/\w+)*"}
        expression = "".join(tokens.get(token, re.escape(f"/{token}")) for token in self.pattern.split("/")[1:])
        return re.fullmatch(expression, full_name) is not None


def _flatten_values(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_values(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _list_sections(mapping: dict[str, Any], namespace: str = "") -> Iterator[FileSection]:
    for key, value in mapping.items():
        path = f"{namespace}/{key.strip('/')}"
        parent, _, name = path.rpartition("/")
        parent = parent if parent or key.startswith("/") else "/**"
        if isinstance(value, dict) and "ros__parameters" in value:
            if len(value) > 1:
                raise ConfigurationError(f"Everything under '{key}' must be indented below ros__parameters.")
            value = value["ros__parameters"]
        elif name not in NODE_NAMES:
            if not (isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values())):
                raise ConfigurationError(f"Unknown section '{name}'. {suggest_name(name, NODE_NAMES)}")
            yield from _list_sections(value, path.rstrip("/"))
            continue
        if not isinstance(value, dict | None):
            raise ConfigurationError(f"'{name}' must be a mapping of 'name: value' pairs.")
        yield FileSection(parent, name, dict(_flatten_values(value or {})))


def is_common_parameter(name: str) -> bool:
    return name in COMMON_PARAMETERS or name.startswith(QOS_PREFIX)


def select_parameters(values: dict[str, Any], names: Collection[str], is_shared: bool) -> dict[str, Any]:
    """The values that a node with the parameters `names` takes. Only a shared section may hold other nodes' too."""
    selected = {key: value for key, value in values.items() if key in names or is_common_parameter(key)}
    for key in values.keys() - selected.keys():
        node_name, suffix, *_ = *re.split("[._]", key, maxsplit=1), ""
        if node_name in NODE_NAMES and suffix in names:
            raise ConfigurationError(f"Unknown parameter '{key}'. Put '{suffix}' under the section '/**/{node_name}'.")
        if not is_shared or get_close_matches(key, names, cutoff=MIN_TYPO_SIMILARITY):
            raise ConfigurationError(f"Unknown parameter '{key}'. {suggest_name(key, names)}")
    return selected


def _check_other_section(section: FileSection, node_name: str, names: Collection[str]) -> None:
    """Reject a section that is meant for this node under another name, since its limits would be dropped."""
    keys = [key for key in section.values if not is_common_parameter(key)]
    own_keys = [key for key in keys if key in names]
    if section.name in NODE_NAMES:
        if own_keys and node_name == "planner":
            raise ConfigurationError(
                f"The parameter '{own_keys[0]}' is under '{section.name}', but belongs to 'planner'."
            )
    elif own_keys:
        is_similar = "jmod2" in section.name or get_close_matches(section.name, [node_name], cutoff=MIN_NAME_SIMILARITY)
        if is_similar or (own_keys == keys and node_name == "planner"):
            raise ConfigurationError(f"Unknown section '{section.name}'. Did you mean '{node_name}'?")


def _select_sections(
    sections: list[FileSection], node_name: str, names: Collection[str], full_name: str | None
) -> list[FileSection]:
    """The sections that apply, with the most specific last."""
    candidates = [
        section
        for section in sections
        if section.name == node_name
        or (section.is_for_all_nodes and (section.values.keys() & set(names) or not section.fixed_namespace))
    ]
    if full_name is None:
        selected = candidates
        namespaces = {section.fixed_namespace for section in selected} - {""}
        if len(namespaces) > 1:
            raise ConfigurationError(
                f"It has sections for the namespaces {sorted(namespaces)}. Keep those of one vehicle."
            )
    else:
        selected = [section for section in sections if section.matches_node(full_name)]
        # A section for another vehicle is valid only if this one has its counterpart.
        own_names = {section.name for section in selected if section.fixed_namespace}
        for section in candidates:
            if section not in selected and (section.name not in own_names or section.fixed_namespace == "/"):
                raise ConfigurationError(
                    f"'{section.pattern}' does not match the node {full_name}. Write '/**/{node_name}'."
                )
    return sorted(selected, key=lambda section: (not section.is_for_all_nodes, bool(section.fixed_namespace)))


def read_node_parameters(
    path: PathLike, node_name: str, names: Collection[str], full_name: str | None = None
) -> dict[str, Any]:
    """The values that the file sets for the node `node_name`, whose parameters are `names`.

    `full_name` is the running node's, with its namespace. Without it, the file must be for one vehicle.
    """
    mapping = read_yaml(path, _MergingLoader)
    try:
        sections = list(_list_sections(mapping))
        selected = _select_sections(sections, node_name, names, full_name)
        for section in sections:
            if section not in selected and not section.is_for_all_nodes and section.name != node_name:
                _check_other_section(section, node_name, names)
        values: dict[str, Any] = {}
        for section in selected:
            values |= select_parameters(section.values, names, section.is_for_all_nodes)
        return values
    except Error as error:
        raise ConfigurationError(f"{path}: {error}") from None

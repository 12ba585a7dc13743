"""A node's parameters from its command line.

ROS's own parser ignores a section that matches no node, and lets a wildcard override a later argument. So the
parameter arguments are removed before it runs, and read as `jmod2.Config` reads them.
"""

from collections.abc import Collection, Iterator
from typing import Any

import yaml

from jmod2.parameter_files import read_node_parameters, select_parameters
from jmod2_planner.common.errors import ConfigurationError

FILE_OPTION = "--params-file"
PARAMETER_OPTIONS = FILE_OPTION, "-p", "--param"
REMAP_OPTIONS = "-r", "--remap"


def _list_options(arguments: list[str]) -> Iterator[tuple[int, str, str]]:
    """The index, the option and the value of each ROS option for parameters or remapping."""
    is_ros_argument = False
    for index, argument in enumerate(arguments[:-1]):
        is_ros_argument = argument == "--ros-args" or (is_ros_argument and argument != "--")
        if is_ros_argument and argument in PARAMETER_OPTIONS + REMAP_OPTIONS:
            yield index, argument, arguments[index + 1]


def remove_parameter_arguments(arguments: list[str]) -> list[str]:
    indices = {index for index, option, _ in _list_options(arguments) if option in PARAMETER_OPTIONS}
    return [argument for index, argument in enumerate(arguments) if not {index, index - 1} & indices]


def _split_rule(rule: str) -> tuple[str, str, str]:
    """The node, the name and the value of `[NODE:]NAME:=VALUE`."""
    target, separator, value = rule.partition(":=")
    if not separator:
        raise ConfigurationError(f"The argument '{rule}' must have the form NAME:=VALUE.")
    node_name, _, name = target.rpartition(":")
    return node_name, name, value


def resolve_full_name(arguments: list[str], node_name: str) -> str:
    """As in ROS, the first matching rule applies."""
    rules = [_split_rule(rule) for _, option, rule in _list_options(arguments) if option in REMAP_OPTIONS]
    names = [value for node, name, value in rules if name in ("__node", "__name") and node in ("", node_name)]
    node_name = [*names, node_name][0]
    namespaces = [value for node, name, value in rules if name == "__ns" and node in ("", node_name)]
    return f"{[*namespaces, ''][0].rstrip('/')}/{node_name}"


def _parse_value(text: str, is_string: bool) -> Any:
    if is_string and text[0] not in "'\"":
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise ConfigurationError(f"The parameter value '{text}' is not valid YAML.") from None


def read_parameter_arguments(
    arguments: list[str], node_name: str, names: Collection[str], string_names: Collection[str]
) -> dict[str, Any]:
    """Later arguments take precedence. An empty value, which is a launch argument that was not given, sets nothing."""
    full_name = resolve_full_name(arguments, node_name)
    values: dict[str, Any] = {}
    for _, option, argument in _list_options(arguments):
        if option == FILE_OPTION:
            values |= read_node_parameters(argument, node_name, names, full_name)
        elif option in PARAMETER_OPTIONS:
            node, name, text = _split_rule(argument)
            if text and node in ("", full_name.rpartition("/")[2]):
                values |= select_parameters({name: _parse_value(text, name in string_names)}, names, is_shared=False)
    return values

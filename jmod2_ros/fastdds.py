"""A Fast DDS profile that keeps a respawned node off the shared memory port of the process that it replaces.

Fast DDS detects a dead listener only if it died while waiting for a message or while processing one. If it was killed
between the two, its peers keep writing to the old segment, and the next owner of that port number receives nothing.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from jmod2_planner.common.errors import ConfigurationError

# RTPS gives each domain a block of ports. User data has the odd offsets, and each further participant adds 2.
PORT_BASE = 7400
DOMAIN_PORT_COUNT = 250
FIRST_DATA_OFFSET = 11
PARTICIPANT_PORT_COUNT = 50  # left free at the end of the block
PORT_STRIDE = 4  # data ports per start, because Fast DDS moves on to the next port if one is in use
MAX_PORT = 65535
# The names in Fast DDS 3 and in Fast DDS 2.
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")


def get_profile_variable() -> str:
    """The environment variable from which this ROS distribution reads the profile's path."""
    return PROFILE_VARIABLES[os.environ.get("ROS_DISTRO", "jazzy") in ("humble", "iron", "jazzy")]


def _increment_start_count(domain_id: int) -> int:
    """The number of earlier node starts. It is kept as the length of a file, because appending is atomic."""
    with Path(tempfile.gettempdir(), f"jmod2_starts_{os.getuid()}_{domain_id}").open("ab", buffering=0) as file:
        file.write(b".")
        return file.tell() - 1


def compute_port_offset(domain_id: int, start_count: int) -> int:
    """Cycles through the data ports of the domain's block."""
    port_count = min(DOMAIN_PORT_COUNT, MAX_PORT - PORT_BASE - DOMAIN_PORT_COUNT * domain_id)
    offsets = range(FIRST_DATA_OFFSET, port_count - PARTICIPANT_PORT_COUNT, 2)
    return offsets[PORT_STRIDE * start_count % len(offsets)]


def _find_or_add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    element = parent.find(tag + "".join(f"[@{name}='{value}']" for name, value in attributes.items()))
    return ElementTree.SubElement(parent, tag, attributes) if element is None else element


def make_profile(user_file: str | None, port_offset: int) -> bytes:
    """The profiles of `user_file`, with `port_offset` for the default participant unless it sets its own ports."""
    try:
        root = ElementTree.parse(user_file).getroot() if user_file else ElementTree.Element("profiles")
    except (OSError, ElementTree.ParseError) as error:
        raise ConfigurationError(f"Cannot read the Fast DDS profile {user_file}: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # Fast DDS does not resolve XML namespace prefixes.
    profiles = root if root.tag == "profiles" else _find_or_add(root, "profiles")
    participant = _find_or_add(profiles, "participant", is_default_profile="true")
    participant.attrib.setdefault("profile_name", "jmod2_node")
    ports = _find_or_add(_find_or_add(participant, "rtps"), "port")
    if len(ports) == 0:
        ElementTree.SubElement(ports, "offsetd3").text = str(port_offset)
    return ElementTree.tostring(root)


@contextmanager
def use_fresh_port() -> Iterator[None]:
    """Select the profile for the process's first node, which must be created inside the block."""
    user_values = {name: os.environ.pop(name) for name in PROFILE_VARIABLES if name in os.environ}
    variable = get_profile_variable()
    user_file = user_values.get(variable) or next(iter(user_values.values()), None)
    domain_id = int(os.environ.get("ROS_DOMAIN_ID") or 0)
    port_offset = compute_port_offset(domain_id, _increment_start_count(domain_id))
    with tempfile.NamedTemporaryFile(suffix=".xml", buffering=0) as file:
        file.write(make_profile(user_file, port_offset))
        os.environ[variable] = file.name
        try:
            yield
        finally:
            del os.environ[variable]
            os.environ.update(user_values)

from xml.etree import ElementTree

import pytest

from jmod2 import Error
from jmod2_ros.fastdds import compute_port_offset, make_profile
from support import ROOT


def test_a_port_offset_does_not_repeat_within_95_starts():
    assert len({compute_port_offset(0, start_count) for start_count in range(40, 135)}) == 95


@pytest.mark.parametrize(("domain_id", "last_port"), [(0, 7649), (232, 65535)])
def test_the_ports_of_25_participants_are_data_ports_of_the_domains_block(domain_id, last_port):
    first_port = 7400 + 250 * domain_id
    ports = {first_port + compute_port_offset(domain_id, count) + 2 * index for count in range(99) for index in (0, 24)}
    assert ports <= set(range(first_port + 11, last_port + 1, 2))


def test_the_users_profile_is_kept():
    profiles = ElementTree.fromstring(make_profile(str(ROOT / "config" / "fastdds.xml"), 21))
    (participant,) = profiles.findall("participant")
    assert participant.findtext("rtps/userTransports/transport_id") == "images"
    assert participant.findtext("rtps/port/offsetd3") == "21"


def test_ports_that_the_users_profile_sets_are_not_changed(tmp_path):
    profile = (
        '<dds><profiles><participant profile_name="own" is_default_profile="true">'
        "<rtps><port><portBase>9000</portBase></port></rtps></participant></profiles></dds>"
    )
    (tmp_path / "own.xml").write_text(profile)
    assert make_profile(str(tmp_path / "own.xml"), 21).decode() == profile


def test_a_missing_profile_is_an_error_that_names_the_file(tmp_path):
    with pytest.raises(Error, match="missing.xml"):
        make_profile(str(tmp_path / "missing.xml"), 21)

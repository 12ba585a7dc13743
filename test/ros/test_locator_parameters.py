import pytest

from jmod2 import ConfigurationError, GroundPlane
from jmod2_ros.locator_node import LocatorParameters


def test_a_height_and_a_pitch_are_a_reference():
    assert LocatorParameters(camera_height=2.5, camera_pitch=0.3).load_reference() == GroundPlane(2.5, 0.3)


@pytest.mark.parametrize("values", [{"camera_pitch": 0.3}, {"camera_height": 2.5, "reference": "depth.png"}])
def test_an_incomplete_or_second_reference_is_rejected(values):
    with pytest.raises(ConfigurationError, match="either reference"):
        LocatorParameters(**values).load_reference()

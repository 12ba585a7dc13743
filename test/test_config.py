import pytest

from jmod2 import Config, ConfigurationError
from jmod2.config import PRESET_DIRECTORY
from jmod2_planner import PlannerConfig
from jmod2_ros.arguments import read_parameter_arguments


def load_config(tmp_path, text):
    (path := tmp_path / "params.yaml").write_bytes(text.encode())
    return Config.from_file(path)


def test_the_shipped_file_holds_every_default():
    text = (PRESET_DIRECTORY / "jmod2.yaml").read_text()
    assert Config.from_preset("jmod2") == Config()
    assert all(f" {name}:" in text for section in Config().model_dump().values() for name in section)


@pytest.mark.parametrize(
    "text",
    [
        "planner: {max_speed: 2}",
        "/**/planner: {ros__parameters: {max_speed: 2.0, use_sim_time: true, world_frame: map}}",
        "\ufeffdrone:\r\n\tplanner:\r\n\t\tros__parameters:\r\n\t\t\tmax_speed: 2\r\n",
        "/**: {ros__parameters: {max_speed: 2}}\n/**/simulator: {ros__parameters: {seed: 3}}",
    ],
)
def test_every_form_of_file_sets_the_same_value(tmp_path, text):
    assert load_config(tmp_path, text) == Config(planner={"max_speed": 2.0})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("planner: {max_sped: 2}", "Did you mean 'max_speed'"),
        ("/**: {ros__parameters: {max_sped: 2}}", "Did you mean 'max_speed'"),
        ("planer: {max_speed: 2}", "Did you mean 'planner'"),
        ("/**/planer: {ros__parameters: {max_speed: 2}}", "Did you mean 'planner'"),
        ("planner: {max_speed: -1}", "'max_speed' is -1"),
        ("planner: {max_speed: yes}", "'max_speed' is True"),
        ("planner: {min_altitude: 6}", "below max_altitude"),
    ],
)
def test_an_invalid_parameter_is_rejected_by_name(tmp_path, text, message):
    with pytest.raises(ConfigurationError, match=message):
        load_config(tmp_path, text)


PLANNER_SECTION = "{ros__parameters: {max_speed: 1.0}}"


def read_as_node(path, namespace, *extra_arguments):
    arguments = ["node", "--ros-args", "--params-file", str(path), *extra_arguments, "-r", f"__ns:={namespace}"]
    return read_parameter_arguments(arguments, "planner", PlannerConfig.model_fields, ["world_frame"])


@pytest.mark.parametrize(
    "text",
    [
        f"/**/planner: {PLANNER_SECTION}\n/**/planner: {{ros__parameters: {{padding: 0.7}}}}",
        f"/**/planner: {PLANNER_SECTION}\n/**: {{ros__parameters: {{max_speed: 4.0}}}}",
        f"/uav1/planner: {PLANNER_SECTION}\n/**/planner: {{ros__parameters: {{max_speed: 4.0}}}}",
        f"/uav1/**: {PLANNER_SECTION}\n/camera/**: {{ros__parameters: {{exposure: 3}}}}",
        f"planner: {PLANNER_SECTION}\noctomap_server: {{ros__parameters: {{resolution: 0.5}}}}",
        f"/*/planner: {PLANNER_SECTION}",
        "/**: {ros__parameters: {max_speed: 1e0, frame_rate: 30}}",
    ],
)
def test_a_file_means_the_same_to_a_node_and_to_python(tmp_path, text):
    config = load_config(tmp_path, text)
    assert config == Config(planner={"max_speed": 1.0})
    assert PlannerConfig(**read_as_node(tmp_path / "params.yaml", "/uav1")) == config.planner


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"jmod2: {PLANNER_SECTION}", "Did you mean 'planner'"),
        ("/**/planer: {ros__parameters: {max_speed: 1.0, resolution: 0.1}}", "Did you mean 'planner'"),
        (f"/**/navigation: {PLANNER_SECTION}", "Did you mean 'planner'"),
        (f"/**/mavlink: {PLANNER_SECTION}", "belongs to 'planner'"),
        ("/**: {ros__parameters: {planner: {max_speed: 1.0}}}", "under the section"),
        ("/**: {ros__parameters: {planner_padding: 2}}", "under the section"),
        ("planner: {planner_padding: 2}", "under the section"),
    ],
)
def test_a_limit_that_would_be_dropped_is_rejected_by_a_node_and_by_python(tmp_path, text, message):
    with pytest.raises(ConfigurationError, match=message):
        load_config(tmp_path, text)
    with pytest.raises(ConfigurationError, match=message):
        read_as_node(tmp_path / "params.yaml", "/")


@pytest.mark.parametrize("pattern", ["/planner", "/uva1/planner"])
def test_a_node_rejects_its_section_under_another_namespace(tmp_path, pattern):
    (path := tmp_path / "params.yaml").write_text(
        f"{pattern}: {PLANNER_SECTION}\n/uav1/**: {{ros__parameters: {{padding: 1}}}}"
    )
    with pytest.raises(ConfigurationError, match="does not match the node /uav1/planner"):
        read_as_node(path, "/uav1")


@pytest.mark.parametrize("suffix", ["planner", "**/planner", "**"])
def test_a_file_for_two_vehicles_needs_a_namespace_that_it_names(tmp_path, suffix):
    with pytest.raises(ConfigurationError, match="one vehicle"):
        load_config(
            tmp_path, f"/uav1/{suffix}: {PLANNER_SECTION}\n/uav2/{suffix}: {{ros__parameters: {{max_speed: 4.0}}}}"
        )
    assert read_as_node(tmp_path / "params.yaml", "/uav1") == {"max_speed": 1.0}
    with pytest.raises(ConfigurationError, match="does not match the node /uav3/planner"):
        read_as_node(tmp_path / "params.yaml", "/uav3")


@pytest.mark.parametrize(("argument", "expected"), [("", 1.0), ("2", 2)])
def test_only_an_argument_that_is_given_overrides_a_file(tmp_path, argument, expected):
    load_config(tmp_path, f"/planner: {PLANNER_SECTION}")
    assert read_as_node(tmp_path / "params.yaml", "/", "-p", f"max_speed:={argument}") == {"max_speed": expected}

import inspect
import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from pypcd4 import PointCloud

from bags import render_images, write_bag
from jmod2 import Config, Reason
from jmod2.cli import jmod2
from jmod2.io.videos import open_video_writer
from jmod2.perception.inference import SHIPPED_MODEL
from jmod2_planner import OccupancyMap
from jmod2_planner.executive.recovery_manager import RecoveryManager
from jmod2_planner.executive.state_machine import STATUSES, TRANSITIONS, MissionState
from support import CAMERA, ROOT, write_model

PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLYING_PAGE = ROOT / "docs" / "flying.md"  # It runs the default flight for every page that has it.
PYTHON_PAGE = (ROOT / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PYTHON_PAGE + (ROOT / "docs" / "objects.md").read_text(), re.DOTALL)
PACKAGES = import_module("jmod2"), import_module("jmod2_planner")
EXPORTS = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
# Only the options of these commands are checked. The first two need ROS, and the tests in ros/ run them.
# The others download a model or run for minutes.
PARSE_ONLY_COMMANDS = (
    "jmod2 fly --ros",
    "jmod2 check --topic",
    "jmod2 export",
    "jmod2 train data --network paper",
    "jmod2 train --network refiner",
)
FLIGHT_DURATION = 3.4  # s
SHORT_RUN_OPTIONS = {
    "fly": ["--runs", 1],
    "dataset": ["--worlds", 2, "--jobs", 1],
    "train": ["--steps", 1, "--batch", 2, "--workers", 0, "--no-pretrained"],
}


def extract_commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    return re.findall(r"(?:^|-m )(jmod2 .*)", blocks, re.MULTILINE)


def write_sites():
    """Level ground under each documented course."""
    trimesh.creation.box(bounds=[(-20, -1, -30), (60, 0, 20)]).export("site.glb")  # y is up
    ground = np.mgrid[-10:55:0.5, -10:25:0.5, 0:1].reshape(3, -1).T
    fields = "x", "y", "z"
    PointCloud.from_points(ground + (412345, 5412345, 431), fields, [np.float64] * 3).save("survey.pcd")
    corridor = OccupancyMap()
    corridor.insert(np.mgrid[-8:8:0.1, -3:3:0.1, -0.1:0:1].reshape(3, -1).T, (0, 0, 2))
    corridor.save("corridor.bt")


@pytest.fixture
def example_directory(recording, views, tmp_path, monkeypatch):
    """The files that the pages name, with constant-output mocks of third-party models."""
    monkeypatch.chdir(tmp_path)
    for name in ("camera.yaml", "poses.txt"):
        shutil.copy(recording / name, name)
    shutil.copy(recording / "depth" / "000000.png", "depth.png")
    cv2.imwrite("photo.jpg", views[0][0])
    for name in ("flight.mp4", "room.mp4"):
        with open_video_writer(tmp_path / name, 10, CAMERA.size) as write_frame:
            for image, *_ in views:
                write_frame(image)
    np.savetxt("points.csv", [(x, y, views[0][1][y, x]) for x in (60, 250) for y in (130, 160, 190)], delimiter=",")
    depth = np.minimum(views[0][1], 80)[None]
    for name, output in (("midas-large", 1 / depth), ("zoedepth", depth)):
        write_model(f"{name}.onnx", CAMERA.size, {"depth": output}, jmod2_kind=name)
    write_model("yolo11n.onnx", (640, 640), {"output0": np.zeros((1, 84, 8400))})
    shutil.copy(*write_bag(tmp_path / "flight_2027-01-04_12-00-00", render_images()).glob("*.db3"), "flight.db3")
    write_sites()
    (tmp_path / "photos").mkdir()
    shutil.copy("photo.jpg", "photos")


def assert_flight_report_matches(options):
    (flight,) = json.loads(Path(options["out"], "flights.json").read_text())
    for name in ("world", "seed", "camera", "fault"):
        assert flight[name] == options[name]
    # The time limit ends the flight, not a crash or a failure.
    assert flight["outcome"] == "stuck"
    assert flight["seconds"] == pytest.approx(FLIGHT_DURATION, abs=0.1)
    assert flight["distance"] > 1


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run_in_order(page, example_directory, run_command, monkeypatch):
    if page.name in ("training.md", "paper.md"):
        # Each export or worker process takes seconds, and the tests in training/ run both.
        monkeypatch.setattr("jmod2.training.trainer.write_onnx", lambda _, path: shutil.copy(SHIPPED_MODEL, path))
        monkeypatch.setattr("jmod2.training.generate.ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
        monkeypatch.setattr("jmod2.training.generate.FRAMES_PER_WORLD", 4)
        monkeypatch.setattr("jmod2.training.generate.SAMPLES_PER_WORLD", 8)
    for line in extract_commands(page):
        name, *arguments = shlex.split(line, comments=True)[1:]
        if (name, arguments) == ("fly", []) and page != FLYING_PAGE:
            assert "jmod2 fly" in [other.partition("#")[0].strip() for other in extract_commands(FLYING_PAGE)]
            continue
        options = jmod2.commands[name].make_context(name, list(arguments)).params
        if line.startswith(PARSE_ONLY_COMMANDS):
            continue
        monkeypatch.setattr("jmod2.sim.simulation.TIME_LIMIT", FLIGHT_DURATION)
        assert run_command(name, *arguments, *SHORT_RUN_OPTIONS.get(name, [])), line
        if name == "fly":
            assert_flight_report_matches(options)


def format_parameter_table():
    rows = ["| Node | Parameter | Default | Meaning |", "|---|---|---|---|"]
    for node, section in Config():
        for name, value in section.model_dump(mode="json").items():
            rows.append(f"| {node} | `{name}` | `{value!r}` | {type(section).model_fields[name].description} |")
    return "\n".join(rows)


def test_the_parameter_table_matches_the_config():
    assert format_parameter_table() in (ROOT / "docs" / "parameters.md").read_text(), format_parameter_table()


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_python_examples_meet_their_own_assertions(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in example
    exec(example, {})


def read_section(page_name, title):
    """The text from a heading to the next one of the same or a higher level."""
    text = (ROOT / "docs" / page_name).read_text()
    heading = re.search(rf"^(#+) {re.escape(title)}$", text, re.MULTILINE)
    return re.split(rf"^#{{1,{len(heading[1])}}} ", text[heading.end() :], flags=re.MULTILINE)[0]


def extract_row_keys(section):
    """The code spans in the first column of the section's tables."""
    return re.findall(r"`(.+?)`", " ".join(re.findall(r"^\| (.+?) \|", section, re.MULTILINE)))


def test_the_api_reference_lists_exactly_the_exported_names():
    documented_names = re.findall(r"^### `(\w+)`$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert sorted(documented_names) == sorted(EXPORTS)


def list_documented_members():
    page = (ROOT / "docs" / "api.md").read_text()
    names = [name for name in EXPORTS if f"### `{name}`" in page]
    return [(name, member) for name in names for member in extract_row_keys(read_section("api.md", f"`{name}`"))]


def test_every_attribute_in_the_api_reference_exists():
    attributes = [(name, member) for name, member in list_documented_members() if "(" not in member]
    assert attributes
    for name, attribute in attributes:
        owner = EXPORTS[name]
        instance_attributes = re.findall(r"self\.(\w+)(?::.+)? = ", inspect.getsource(owner))
        assert attribute in [*dir(owner), *inspect.get_annotations(owner), *instance_attributes], name


def test_every_signature_in_the_api_reference_matches_the_code():
    calls = [(name, member) for name, member in list_documented_members() if "(" in member]
    assert calls
    for name, call in calls:
        function_name, arguments = call.removesuffix(")").split("(", 1)
        function = EXPORTS[name] if function_name == name else getattr(EXPORTS[name], function_name)
        expected = [parameter for parameter in inspect.signature(function).parameters if parameter != "self"]
        documented = re.findall(r"(?:^|, )\**(\w+)", arguments)
        assert documented == (expected[: len(documented)] if arguments.endswith(", ...") else expected), call


def test_troubleshooting_lists_exactly_the_reasons():
    documented_reasons = extract_row_keys(read_section("troubleshooting.md", "Holds and failures"))
    assert sorted(documented_reasons) == sorted(reason.value for reason in Reason if reason is not Reason.NONE)


def test_troubleshooting_quotes_messages_that_the_code_has():
    packages = ("jmod2", "jmod2_planner", "jmod2_ros")
    source = "".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))
    messages = extract_row_keys(read_section("troubleshooting.md", "Messages"))
    assert messages
    assert [message for message in messages if message not in source] == []


def test_the_state_diagram_matches_the_transition_table():
    diagram = read_section("how-it-works.md", "Executive")
    composite = re.search(r"state active \{(.*?)\}", diagram, re.DOTALL)[1]
    source_groups = {"any": [state.value for state in MissionState], "active": re.findall(r"--> (\w+)", composite)}
    entry_states = {"active": re.search(r"\[\*\] --> (\w+)", composite)[1]}
    documented = {
        (state, event, entry_states.get(target, target))
        for source, target, event in re.findall(r"(\w+) --> (\w+): (\w+)", diagram)
        for state in source_groups.get(source, [source])
    }
    expected = {
        (state.value, event.value, target.value) for event, (states, target) in TRANSITIONS.items() for state in states
    }
    assert [(source, event, target) for source, event, target in documented ^ expected if source != target] == []


def test_the_state_table_gives_the_status_of_every_state():
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)`", read_section("how-it-works.md", "Executive"), re.MULTILINE)
    assert dict(rows) == {state.value: status.value for state, status in STATUSES.items()}


def test_the_recoveries_are_listed_in_their_order():
    expected = [recovery.name for recovery in RecoveryManager().recoveries]
    assert extract_row_keys(read_section("how-it-works.md", "Recoveries")) == expected


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"](docs/{page.name})" not in readme] == []


def list_anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_link_anchors_exist():
    links = [
        (page.parent / (target or page.name), anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for target, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text())
    ]
    assert links
    assert [(target.name, anchor) for target, anchor in links if anchor not in list_anchors(target)] == []


def test_link_targets_exist():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []

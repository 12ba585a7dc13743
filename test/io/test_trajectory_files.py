import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2.io import csv_reader
from jmod2.io.csv_reader import read_numbers
from jmod2.io.trajectory_files import read_trajectory_file
from jmod2_planner.common.errors import InputError

STAMPS = 1.7e9 + np.arange(4) / 20
POSITIONS = np.arange(12.0).reshape(4, 3) / 8
ROTATIONS = Rotation.from_rotvec(np.arange(12).reshape(4, 3) / 10)
TUM_ROW = "{s} {x} {y} {z} {qx} {qy} {qz} {qw}"
EUROC_ROW = "{ns},{x},{y},{z},{qw},{qx},{qy},{qz}"
EUROC_HEADER = "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"
ROSTOPIC_FIELDS = ["header.stamp", "header.frame_id", *(f"pose.position.{axis}" for axis in "xyz")]
ROSTOPIC_FIELDS += [*(f"pose.orientation.{axis}" for axis in "xyzw"), "twist.linear.x"]
STEM_PATTERNS = {"x": "x", "y": "y", "diameter": "d"}


def write_trajectory(path, header, row_template, convert_text=str):
    lines = [header]
    for stamp, position, rotation in zip(STAMPS, POSITIONS, ROTATIONS, strict=True):
        values = dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), (*position, *rotation.as_quat()), strict=True))
        times = {"s": stamp, "ms": round(stamp * 1e3), "us": round(stamp * 1e6), "ns": round(stamp * 1e6) * 1000}
        matrix = " ".join(map(str, np.c_[rotation.as_matrix(), position].ravel()))
        lines.append(row_template.format(**values, **times, x_mm=1000 * position[0], matrix=matrix))
    path.write_bytes(convert_text("\n".join(lines) + "\n").encode())
    return path


FORMATS = {
    "tum": ("", TUM_ROW),
    "tum_with_comments": ("# ground truth trajectory\n# format: timestamp tx ty tz qx qy qz qw", TUM_ROW),
    "comment_of_eight_words": ("# poses of the left camera in world frame", TUM_ROW),
    "tum_in_nanoseconds": ("", TUM_ROW.replace("{s}", "{ns}")),
    "tum_in_microseconds": ("", TUM_ROW.replace("{s}", "{us}")),
    "tum_in_milliseconds": ("", TUM_ROW.replace("{s}", "{ms}")),
    "euroc": (EUROC_HEADER, EUROC_ROW),
    "euroc_with_spaces_in_names": (EUROC_HEADER.replace("_", " ").title(), EUROC_ROW),
    "euroc_with_velocity": (EUROC_HEADER + ", v_RS_R_x [m s^-1]", EUROC_ROW + ",0"),
    "euroc_without_header": ("", EUROC_ROW + ",0" * 9),
    "vins_loop": ("", EUROC_ROW + ","),
    "vins_odometry": ("", EUROC_ROW + ",0,0,0,"),
    "numbered_quaternion": ("time,x,y,z,q0,q1,q2,q3", EUROC_ROW),
    "reordered_with_units": ("My flight\nqw qx qy qz z y x [mm] t [s]", "{qw} {qx} {qy} {qz} {z} {y} {x_mm} {s}"),
    "rostopic_echo": (
        "%time," + ",".join(f"field.{name}" for name in ROSTOPIC_FIELDS),
        "7,{ns},odom,{x},{y},{z},{qx},{qy},{qz},{qw},0",
    ),
    "kitti": ("", "{matrix}"),
    "tartanair": ("", TUM_ROW.removeprefix("{s} ")),
}


def assert_trajectory_matches(file):
    trajectory = file.trajectory
    assert trajectory.positions == pytest.approx(POSITIONS)
    assert Rotation.from_quat(trajectory.quaternions).as_matrix() == pytest.approx(ROTATIONS.as_matrix())
    assert trajectory.stamps == pytest.approx(STAMPS if file.has_stamps else range(4), abs=1e-6, rel=0)


@pytest.mark.parametrize("name", FORMATS)
def test_reads_each_format(tmp_path, name):
    file = read_trajectory_file(write_trajectory(tmp_path / "poses", *FORMATS[name]))
    assert file.has_stamps == (name not in ("kitti", "tartanair"))
    assert_trajectory_matches(file)


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "\ufeff" + text.replace(" ", "\t").replace("\n", "\r\n"),
        lambda text: text.replace(" ", ", ") + ",,,,,,,\n",
        lambda text: text.replace(".", ",").replace(" ", ";"),
        lambda text: text.replace(".", ","),
        lambda text: "".join('"' + line.replace(" ", '","') + '"\n' for line in text.splitlines()),
    ],
)
def test_reads_any_delimiter(tmp_path, convert_text):
    path = write_trajectory(tmp_path / "poses", "stamp tx ty tz qx qy qz qw", TUM_ROW, convert_text)
    assert_trajectory_matches(read_trajectory_file(path))


@pytest.mark.parametrize(("header", "period"), [("t", 50_000_000), ("t", 50_000), ("t_ms", 50)])
def test_reads_stamps_since_boot_in_seconds(tmp_path, header, period):
    rows = "".join(f"{period * (4000 + index)} 0 0 0 0 0 0 1\n" for index in range(3))
    (tmp_path / "poses").write_text(f"{header} x y z qx qy qz qw\n{rows}")
    assert read_trajectory_file(tmp_path / "poses").trajectory.stamps == pytest.approx([200, 200.05, 200.1])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0 0 0 0 0 0 0 1\n0.1 1 2 3", "line 2: expected 8 cells"),
        ("0 0 0 0 0 0 0 1\n0.1 1 2 3 0 0 0 0", "line 2.*quaternion"),
        ("n/a 0 0 0 0 0 0 1", "line 1"),
        ("#DIV/0!,0,0,0,0,0,0,1\n1,0,0,0,0,0,0,1", "line 1"),
        ("nan 0 0 0 0 0 0 1", "stamp must be finite"),
        ("t,x,y,z,qx,qy,qz,qw,v\n0,1,,3,0,0,0,1,0", "line 2"),
        ("t,x,y,z,roll,pitch,yaw\n0,1,2,3,0,0,1", "must name qx, qy, qz, qw"),
        ("t,x,y,z,w,i,j,k\n0,1,2,3,1,0,0,0", "must name qx, qy, qz"),
        ("1 " * 12, "3x4 pose"),
        ("stamp x y z", "no rows"),
        ("0 0 0 0 0 0 0 1".encode("utf-16-le").decode(), "not UTF-8"),
    ],
)
def test_refuses_an_invalid_file(tmp_path, text, expected_message):
    (tmp_path / "poses").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_trajectory_file(tmp_path / "poses")


def test_refuses_a_table_past_the_size_limit(tmp_path):
    with (tmp_path / "poses").open("wb") as file:
        file.truncate(csv_reader.MAX_FILE_SIZE + 1)
    with pytest.raises(InputError, match="larger than"):
        read_trajectory_file(tmp_path / "poses")


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 0.3",
        "Plot 7\nx_m,y_m,diameter_m\n1.5,2,0.3",
        'id,species,dbh (cm),y,x,note\n4,"Pinus, longleaf",30,2,1.5,',
        "easting;northing;diameter_cm\n1,5;2;30",
    ],
)
def test_reads_a_table_by_its_column_names_and_units(tmp_path, text):
    (tmp_path / "stems.csv").write_text(text)
    assert list(read_numbers(tmp_path / "stems.csv", STEM_PATTERNS).values()) == [pytest.approx([1.5, 2, 0.3])]


@pytest.mark.parametrize("cell", ["nan", "#N/A"])
def test_refuses_a_first_row_with_a_missing_number(tmp_path, cell):
    (tmp_path / "stems.csv").write_text(f"x,y,d\n{cell},2,0.3\n1,2,0.3")
    with pytest.raises(InputError, match="line 2"):
        read_numbers(tmp_path / "stems.csv", STEM_PATTERNS)

import re

import numpy as np
import pytest

from bags import render_images, write_bag
from jmod2 import Camera, Config
from jmod2.autopilot.firmware import Firmware
from jmod2.evaluation.hand_eye import HandEyeResult
from jmod2.evaluation.preflight_check import (
    NOTE,
    WRONG,
    _check_calibration,
    _check_failsafe,
    _check_hand_eye,
    check_recording,
    compute_safe_speed,
    run_preflight_check,
)
from jmod2.io.inputs import open_recording
from jmod2.io.pose_association import PoseOptions
from jmod2.sim.controllers import DEFAULT_PARAMETERS, PROFILES
from jmod2_planner.trajectory.limits import PlannerConfig, combine_limits
from support import CAMERA


@pytest.fixture(scope="module")
def images():
    return render_images()


def test_a_correct_setup_passes_and_reports_speed_and_failsafe(images, tmp_path, run_command):
    output = run_command("check", write_bag(tmp_path / "bag", images), "--max-speed", 2)
    assert WRONG not in output
    assert "allows up to" in output
    assert "within 9.0 m" in output
    assert "ok    mounting" in output
    assert "ok    clock" in output


@pytest.mark.parametrize(
    ("defect", "subject", "expected_text"),
    [
        ({"clock_offset": -0.12}, "clock", r"clock_offset:=-0\.1[12]"),
        ({"mount": "0.1 0 0 0 -0.1 0"}, "mounting", r"pitch 1[5-9]°"),
        ({"mount": "0.1 0 0 0 0.2 0.35"}, "mounting", r"yaw -(1[7-9]|2[0-3])°"),
        ({"mount": "0.1 0 0 3.1416 0.2 0"}, "mounting", r"It is 1[78]\d°"),
        ({"mount": "0.1 0 0 0 -1.57 0"}, "TF", "points up"),
        ({"frame_id": "eye"}, "TF", "'eye'"),
        ({"focal_length": 0}, "calibration", "not calibrated"),
        ({"frame_stride": 4}, "camera", "2.5 Hz"),
        ({"delay": 0.8}, "camera", "delay of 0.80 s"),
        ({"delay": -0.1}, "camera", "future"),
    ],
)
def test_reports_each_defect_and_no_other(images, tmp_path, defect, subject, expected_text):
    failures = [
        result
        for result in run_preflight_check(write_bag(tmp_path / "bag", images, **defect), Config(), None)
        if result.level == WRONG
    ]
    assert [result.subject for result in failures] == [subject], failures
    assert re.search(expected_text, failures[0].text), failures


@pytest.mark.parametrize(("pair_count", "level"), [(30, NOTE), (300, WRONG)])
def test_a_mount_error_within_its_uncertainty_is_only_a_note(pair_count, level):
    assert next(_check_hand_eye(HandEyeResult(0.0, np.radians([6, 3, 4]), 0.35, pair_count), 0.0)).level == level


def test_a_failed_check_fails_the_command(images, tmp_path, run_expecting_error):
    assert "Fix the calibration" in run_expecting_error(
        "check", write_bag(tmp_path / "bag", images[:5], focal_length=0)
    )


@pytest.mark.parametrize(("hfov", "is_refused"), [(49, True), (50, False), (130, False), (131, True)])
def test_refuses_a_field_of_view_outside_the_range_that_it_prints(hfov, is_refused):
    result = _check_calibration(Camera.from_hfov(320, 200, np.radians(hfov)))
    assert (result.level == WRONG) == is_refused
    assert ("50° to 130°" in result.text) == is_refused


def test_checks_a_recording_directory(recording, run_command):
    assert "ok    poses       8 frames have a pose" in run_command("check", recording)


def test_names_the_convention_of_a_recordings_poses(recording):
    results = check_recording(open_recording(recording, pose_options=PoseOptions(pose_frame="flu")), Config())
    (failure,) = [result for result in results if result.level == WRONG]
    assert "--pose-frame optical" in failure.text


def test_older_frames_allow_less_speed():
    speeds = [
        compute_safe_speed(Config(), combine_limits(PlannerConfig()), CAMERA, frame_age)
        for frame_age in (0.1, 0.3, 0.6, 1.1)
    ]
    assert speeds == sorted(set(speeds), reverse=True)
    assert speeds[-1] == 0


@pytest.mark.parametrize(
    ("name", "parameters", "level", "expected_text"),
    [
        ("ardupilot", {}, NOTE, "ArduPilot flies up to 8.4 m unchecked. In each case it stops within 14.0 m"),
        ("px4", {"COM_OF_LOSS_T": 5.0}, NOTE, "In each case it stops within 25.5 m"),
        ("px4", {"COM_OBL_RC_ACT": 3}, WRONG, "does not stop the vehicle"),
    ],
)
def test_the_failsafe_result_follows_the_firmware_parameters(name, parameters, level, expected_text):
    firmware = Firmware(PROFILES[name], DEFAULT_PARAMETERS[name] | parameters)
    (result,) = _check_failsafe(combine_limits(PlannerConfig(max_speed=4), firmware.motion_limits), firmware)
    assert result.level == level
    assert expected_text in result.text

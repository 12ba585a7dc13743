import pytest

from jmod2.cli import main
from jmod2.evaluation.batch_runner import load_flights


@pytest.mark.parametrize(("options", "expected_status"), [([], 0), (["--check"], 3)])
def test_fly_reports_a_crash_in_its_exit_status_only_with_check(options, expected_status, tmp_path, monkeypatch):
    monkeypatch.setattr("jmod2.sim.simulation.RADIUS", 10.0)
    status = 0
    try:
        main(["fly", "--world", "facade", "--out", str(tmp_path), *options])
    except SystemExit as error:
        status = error.code
    assert status == expected_status
    assert [flight.outcome for flight in load_flights(tmp_path)] == ["crashed"]

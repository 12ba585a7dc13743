from types import SimpleNamespace

from jmod2.sim.simulation import Scenario, Simulation
from jmod2_ros.flight_report_writer import FlightReportWriter


def test_an_unfinished_flight_leaves_the_earlier_video(tmp_path):
    (tmp_path / "flight-0.mp4").write_bytes(b"old")
    FlightReportWriter(SimpleNamespace(subscribe=lambda *_: None), Simulation(Scenario(seed=0)), tmp_path).close()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]

import re

from bags import render_images, write_bag


def test_replay_reports_the_hold_during_black_frames(tmp_path, run_command):
    images = [image * (not 8 < index < 28) for index, image in enumerate(render_images())]
    output = run_command("replay", write_bag(tmp_path / "bag", images), "--out", tmp_path, "--goal", 20, 0, 2)
    assert re.search(r"held at 2\.\d s for 1\.\d s: no_frames", output)
    assert (tmp_path / "flight.png").exists()
    assert (tmp_path / "flight.mp4").exists()

import resource

import av
import numpy as np
import pytest

from jmod2.io import videos
from jmod2.io.inputs import open_recording
from jmod2.io.videos import open_video_writer, read_video
from jmod2_planner.common.errors import InputError, OutputError

FRAME_COUNT = 20


def write_noise_video(path, size=(160, 120)):
    with open_video_writer(path, 10, size) as add_frame:
        for image in np.random.default_rng(0).integers(256, size=(FRAME_COUNT, *size[::-1], 3), dtype=np.uint8):
            add_frame(image)
    return path


def write_ramp_video(path, codec="libx264"):
    """Frame i has the level 10·i. It has B-frames, and a keyframe every 8 frames."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, {"g": "8"}, width=64, height=48)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(FRAME_COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 10 * index, np.uint8))))
        container.mux(stream.encode())
    return path


def test_writes_h264_that_a_browser_plays_even_at_an_odd_size(tmp_path):
    with av.open(write_noise_video(tmp_path / "video.mp4", (161, 121))) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    content = (tmp_path / "video.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("missing_bytes", [120, 500, 50_000])
def test_a_truncated_write_keeps_the_old_video(tmp_path, missing_bytes):
    path = write_noise_video(tmp_path / "video.mp4")
    old_content = path.read_bytes()
    old_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(old_content) - missing_bytes, old_limits[1]))
    try:
        with pytest.raises(OutputError, match="Cannot write"):
            write_noise_video(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old_content]


def test_a_video_is_written_through_a_link_to_a_file_without_a_suffix(tmp_path):
    (tmp_path / "video.mp4").symlink_to("target")
    write_noise_video(tmp_path / "video.mp4")
    assert read_video(tmp_path / "target").frame_count == FRAME_COUNT


@pytest.mark.parametrize("name", ["video.mp4", "video.mkv", "video.avi", "video.ts", "video.h264"])
@pytest.mark.parametrize("start_index", [0, 11])
def test_each_frame_has_its_index_and_stamp(tmp_path, name, start_index):
    frames = list(read_video(write_ramp_video(tmp_path / name)).read_frames(start_index))
    expected = np.arange(start_index, FRAME_COUNT)
    assert [frame.index for frame in frames] == expected.tolist()
    assert [frame.stamp for frame in frames] == pytest.approx(expected / 10)
    assert [frame.image.mean() for frame in frames] == pytest.approx(10 * expected, abs=4)


@pytest.mark.parametrize(("name", "codec"), [("video.avi", "mjpeg"), ("video.mkv", "mjpeg")])
def test_says_how_many_frames_of_a_truncated_video_were_read(tmp_path, caplog, name, codec):
    path = write_ramp_video(tmp_path / name, codec)
    with av.open(path) as container:
        cut_position = [packet.pos for packet in container.demux()][5] - 8
    path.write_bytes(path.read_bytes()[:cut_position])
    frame_count = len(list(open_recording(path, hfov=1.0).frames))
    assert f"Only {frame_count} of 20 frames" in caplog.text


def test_refuses_a_video_past_the_duration_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(videos, "MAX_DURATION", 1.0)
    with pytest.raises(InputError, match="longer than"):
        read_video(write_ramp_video(tmp_path / "video.mp4"))


def test_refuses_a_text_file(tmp_path):
    (tmp_path / "poses.txt").write_text("0 0 0 0 0 0 0 1\n" * 500)
    with pytest.raises(InputError, match="is not an image, a video or a bag"):
        read_video(tmp_path / "poses.txt")

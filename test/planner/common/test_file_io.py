import os
import stat

import pytest

from jmod2_planner import OutputError
from jmod2_planner.common.file_io import Transaction, replace_atomically, write_atomically, write_file


@pytest.mark.parametrize("target_exists", [True, False])
def test_writes_through_a_symbolic_link(tmp_path, target_exists):
    if target_exists:
        (tmp_path / "target").write_text("old")
    (tmp_path / "link.csv").symlink_to("target")
    write_file(tmp_path / "link.csv", "new")
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "target").read_text() == "new"


def test_writes_through_a_fifo(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(fifo, "new")
        assert reader.read() == "new"
    assert fifo.is_fifo()


def test_appends_to_a_descriptor_that_was_opened_for_appending(tmp_path):
    (log := tmp_path / "log").write_text("old ")
    with log.open("a") as file:
        write_file(f"/dev/fd/{file.fileno()}", "new")
    assert log.read_text() == "old new"


def test_keeps_the_permissions_of_the_old_file(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    write_file(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_failed_write_leaves_only_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OutputError, match="Cannot write .*file: disk full"), replace_atomically(path) as temporary_file:
        temporary_file.write_text("partial")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_transaction_with_one_bad_output_changes_no_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OutputError, match="is a directory"), write_atomically(Transaction()):
        write_file(path, "new")
        write_file(tmp_path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]

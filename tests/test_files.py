import os
import stat

import pytest

from canela.files import replacing


def test_a_file_is_replaced_whole_through_a_link_and_keeps_its_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with pytest.raises(KeyboardInterrupt), replacing(link) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "" and len([*tmp_path.iterdir()]) == 2
    with replacing(link) as partial:
        partial.write_text("whole")
    assert link.is_symlink() and target.read_text() == "whole"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as path:
        path.write_text("sent")
    assert os.read(reader, 9) == b"sent" and (tmp_path / "pipe").is_fifo()
    os.close(reader)

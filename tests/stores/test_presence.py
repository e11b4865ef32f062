import fcntl
import os
import subprocess
import sys

from sendonce.stores import presence


def test_a_sender_is_gone_once_its_process_is_killed(tmp_path):
    code = (
        "import sys; from sendonce.stores import presence\n"
        "with presence.held(sys.argv[1], 'other'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as other:
        other.stdout.readline()
        assert not presence.is_gone(tmp_path, "other")
        other.kill()
    with presence.held(tmp_path, "next"):
        assert os.listdir(tmp_path) == ["next"]
    assert presence.is_gone(tmp_path, "other")
    assert presence.is_gone(tmp_path, "next")
    assert os.listdir(tmp_path) == []


def test_a_lock_file_that_is_swept_away_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    flock, swept = fcntl.flock, []

    def sweep_first(*arguments):
        monkeypatch.undo()
        swept.append((presence.is_gone(tmp_path, "new"), os.listdir(tmp_path)))
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", sweep_first)
    with presence.held(tmp_path, "new"):
        assert swept == [(True, [])]
        assert not presence.is_gone(tmp_path, "new")

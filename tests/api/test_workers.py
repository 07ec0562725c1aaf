"""Workers leave nothing behind, however their parent ends."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import itertools, os, sys, time
from unproject._api.batch.workers import share_out

task = "__import__('time').sleep(0.02) or __import__('os').getpid()"
for done in share_out(eval, itertools.repeat(task), 2, None):
    if done != os.getpid():
        print("shared", flush=True)
        if sys.argv[1] == "killed":
            time.sleep(100)
        break
"""


@pytest.mark.parametrize("ending", ["normal", "killed"])
def test_the_pipes_close_and_no_file_stays(tmp_path, ending):
    environment = os.environ | {"PATH": "", "TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    line = [sys.executable, "-c", SCRIPT, ending]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as parent:
        assert parent.stdout.readline().strip() == b"shared"
        if ending == "killed":
            parent.kill()
        parent.communicate(timeout=30)  # It returns only when every worker has closed the pipes.
    assert (parent.returncode == 0) == (ending == "normal")
    assert not list(tmp_path.iterdir())

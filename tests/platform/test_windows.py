"""What works on Windows, in a Python that lacks what Windows lacks."""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.support.gateway import PATIENT
from tests.support.http import get
from tests.support.ports import free_port
from tests.support.servers import ROOT
from tests.support.waiting import eventually
from tests.support.world import ADBANDIT

# Python runs this at its start, and so also in the processes that `simulate` starts.
SITECUSTOMIZE = """
import multiprocessing, os, select, signal, socket, sys, time

# It has other code for Windows, which it chooses by the system's name.
import platformdirs

for module in "uvloop fcntl resource pwd grp termios tty pty syslog curses readline".split():
    sys.modules[module] = None
for module, names in {
    signal: "SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGPIPE SIGCHLD SIGSTOP SIGCONT "
    "SIGWINCH alarm setitimer pthread_kill pthread_sigmask",
    os: "fork forkpty register_at_fork killpg setsid getpgid nice getuid geteuid getgid chown "
    "mkfifo sched_getaffinity getloadavg statvfs",
    select: "epoll poll",
    socket: "SO_REUSEPORT",
    time: "tzset clock_gettime",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
multiprocessing.set_start_method("spawn")
"""


@pytest.fixture
def windows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}


def run(windows, *command, status=0):
    done = subprocess.run(command, env=os.environ | windows, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done


def test_bandit_learns(windows):
    code = """if True:
        from adbandit import Bandit
        bandit = Bandit(["A", "B"], seed=1)
        bandit.decide([{"impression_id": "i-1"}])
        bandit.feedback([{"impression_id": "i-1"}])
        print(bandit.stats()["clicks"])
    """
    assert run(windows, sys.executable, "-c", code).stdout == "1\n"


def test_the_commands_that_need_no_servers_run(windows, tmp_path):
    rng = random.Random(0)
    rows = [f"{rng.choice('AB')},0.5,{int(rng.random() < 0.2)}\n" for _ in range(2000)]
    (log := tmp_path / "log.csv").write_text("arm,probability,clicked\n" + "".join(rows))
    assert "simulate" in run(windows, *ADBANDIT, "--help").stdout
    evaluated = json.loads(run(windows, *ADBANDIT, "evaluate", log, "--json").stdout)
    assert evaluated["even_split"]["value"] == sum(row.endswith("1\n") for row in rows) / 2000
    options = "--policy", "thompson", "--runs", "1", "--json"
    assert json.loads(run(windows, *ADBANDIT, "simulate", log, *options).stdout)["policies"]


def test_the_local_servers_are_refused_in_one_line(windows):
    [line] = run(windows, *ADBANDIT, "services", status=1).stderr.splitlines()
    assert "do not run on Windows" in line


def test_the_gateway_serves_without_uvloop(windows, world):
    world.create()
    port = free_port()
    gateway = world.start(*ADBANDIT, "serve", "--port", port, env=windows | PATIENT)
    eventually(
        lambda: gateway.require_running("The gateway") or get(port, "/readyz")[0], equals=200
    )
    gateway.stop()
    assert gateway.process.returncode == 0

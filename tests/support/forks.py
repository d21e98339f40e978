"""The `adbandit` command in a fork of a process that has already done the imports.

Importing takes a second or two, which is most of what a command costs, and the tests run hundreds.
A fork has its own id, environment, output, signals and exit status, like any other process.
"""

import importlib
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from adbandit.__main__ import main
from adbandit.services.process import Child

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])


class Fork:
    """As much of `subprocess.Popen` as `Child` and the tests use."""

    def __init__(self, arguments, env, stdin, stdout, stderr):
        lifeline, self.stdin = _CONTEXT.Pipe(duplex=False)
        env = dict(os.environ if env is None else env)
        given = (list(map(str, arguments)), env, (stdin, stdout, stderr), lifeline)
        self._process = _CONTEXT.Process(target=_become_adbandit, args=given)
        with lifeline:
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("adbandit", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()


class ForkedChild(Child):
    def __init__(self, arguments, log, env):
        log.touch()
        self.log, self.process = log, Fork(arguments, env, os.devnull, log, log)


def can_fork(env):
    """A fork has this checkout's code, wherever its environment points."""
    return (env or os.environ).get("PYTHONPATH") == os.environ.get("PYTHONPATH")


def run_forked(arguments, env, stdin):
    with TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        encoding = (env or os.environ).get("PYTHONIOENCODING")
        given.write_text(stdin, encoding, "surrogateescape")
        fork = Fork(arguments, env, given, out, err)
        with fork.stdin:
            status = fork.wait()
        outputs = out.read_text(encoding), err.read_text(encoding)
        return subprocess.CompletedProcess(arguments, status, *outputs)


def _become_adbandit(arguments, env, files, lifeline):
    # As with `Child`: once the test closes its end of the pipe, or dies, the whole group is killed.
    os.setsid()
    subprocess.run(["/bin/sh", "-c", "exec 3<&0; (read _ <&3; kill -9 0) &"], stdin=lifeline)

    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, file in enumerate(files):
        os.dup2(os.open(file, appending if number else os.O_RDONLY), number)
    sys.stdin = os.fdopen(0)
    # A new interpreter would do this as it starts.
    if encoding := env.get("PYTHONIOENCODING"):
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            stream.reconfigure(encoding=encoding)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["adbandit", *arguments]
    # The consoles look at the output and the environment when they are made.
    importlib.reload(importlib.import_module("adbandit.output.terminal"))
    # `simulate` starts processes of its own, and should do so in the platform's usual way.
    multiprocessing.set_start_method(None, force=True)
    # The fork server passes over an import that fails, which would only make the tests slow.
    importlib.import_module("tests.support.preload")
    main()

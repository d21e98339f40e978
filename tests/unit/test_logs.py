import json
import subprocess
import sys

PROGRAM = """
import logging
from schemas.settings import Settings
from worker.telemetry.logs import set_up_logs

set_up_logs(Settings(log_level="debug", log_format="json"))
for name in ("kafka.future", "worker"):
    try:
        raise RuntimeError("100% closed")
    except RuntimeError:
        logging.getLogger(name).exception("In %s", name)
"""


def test_a_kafka_clients_error_is_one_line_and_our_own_keeps_its_traceback():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    theirs, ours = map(json.loads, done.stderr.splitlines())
    assert theirs["message"] == "In kafka.future: RuntimeError('100% closed')"
    assert "traceback" not in theirs and "100% closed" in ours["traceback"]

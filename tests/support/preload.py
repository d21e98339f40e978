"""What the process behind `forks` imports, once."""

import gc
import importlib

gc.disable()
for name in (
    "adbandit.cli",
    "adbandit.check.setup",
    "adbandit.gateway.server",
    "adbandit.report.campaign",
    "adbandit.report.pipeline",
    "adbandit.report.render",
    "adbandit.simulator.compare",
    "worker.kafka.confluent_client",
    "worker.kafka.python_client",
    "worker.pipeline.loop",
    "worker.policies.adaptive",
    "worker.replay.audit",
    "pytest",
    "tests.support.forks",
):
    importlib.import_module(name)
gc.freeze()
gc.enable()

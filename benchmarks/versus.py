"""This checkout's throughput beside another commit's, in turns on the same servers."""

import json
import os
import subprocess
import sys

import numpy as np

from tests.support.servers import ROOT

# Each side is driven by its own benchmark code, since that knows how to set up its campaigns.
_DRAIN = """
import json, pathlib, sys, types
from benchmarks.speed import CONTENDERS, SHAPES, Bench
folder, address, url, client, shape = sys.argv[1:]
# Shorter runs take turns more often, and so share more of the machine's swings.
CONTENDERS[client] //= 2
servers = types.SimpleNamespace(address=address, url=url)
print(json.dumps(Bench(pathlib.Path(folder), servers, servers, 1)._drain(client, SHAPES[shape])))
"""
_SHAPES = "from benchmarks.speed import SHAPES; print(*SHAPES, sep='\\n')"


def compare_with(commit, folder, servers, cases, rounds):
    """`servers` are Kafka's address and Redis's URL. Each case is a client and a shape."""
    (other := folder / "other").mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)

    def run(checkout, *program):
        env = os.environ | {"PYTHONPATH": str(checkout)}
        return subprocess.check_output([sys.executable, "-c", *program], cwd=checkout, env=env)

    def drain(checkout, case):
        return json.loads(run(checkout, _DRAIN, folder, *servers, *case))

    their_shapes = run(other, _SHAPES).decode().splitlines()
    for case in cases:
        if case[1] not in their_shapes:
            print(f"{', '.join(case)}: {commit} has no such shape")
            continue
        results = {ROOT: [], other: []}
        for round_ in range(rounds):
            for checkout in list(results)[:: -1 if round_ % 2 else 1]:
                results[checkout].append(drain(checkout, case))
        ours, theirs = map(np.array, results.values())
        (rate, redis_us), (their_rate, their_us) = np.median(ours, 0), np.median(theirs, 0)
        ratios = ", ".join(f"{ratio:.2f}" for ratio in ours[:, 0] / theirs[:, 0])
        print(
            f"{', '.join(case)}: {rate:,.0f}/s against {their_rate:,.0f}/s (rounds: {ratios}), "
            f"Redis {redis_us:.1f} against {their_us:.1f} µs"
        )

import subprocess
import sys

PROGRAM = """
import threading, weakref
from worker.pipeline.garbage import collect_by_the_clock

collect_by_the_clock(0.01)
class Client: ...
client, freed = Client(), threading.Event()
client.itself = client
weakref.finalize(client, freed.set)
del client
assert freed.wait(30)
"""


def test_a_cycle_is_freed_although_few_objects_are_made():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)

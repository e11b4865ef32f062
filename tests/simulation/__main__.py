"""Replay one history, and print all that happened in it: python -m tests.simulation SEED"""

import sys

from tests.simulation.history import databases, run_history

with databases() as files:
    world = run_history(int(sys.argv[1]), files)
for time, *event in world.trace:
    print(f"{time:9.3f}", *event)
sys.exit(world.violation and f"Broken: {world.violation}.")

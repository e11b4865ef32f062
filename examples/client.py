"""Queues the lines of FILE, if one is given, then sends until the outbox is empty.

Usage: python client.py OUTBOX URL [FILE]

Stop it at any moment. Run it again without FILE, and it goes on where it was.
"""

import sys
import time

from sendonce import Http, Outbox, Policy

path, url, *files = sys.argv[1:]
policy = Policy.unattended(retry_delays=(0.1, 0.2, 0.5, 1, 5))

with Outbox(path, send=Http(url, sendonce_server=True), policy=policy) as outbox:
    for name in files:
        with open(name, encoding="utf-8-sig") as file:
            lines = ({"number": n, "text": line.rstrip("\n")} for n, line in enumerate(file, 1))
            outbox.add_many("POST /lines", lines, lane="lines")  # All of them, or none.

    while (report := outbox.flush()).next_check_in is not None:
        time.sleep(report.next_check_in)

    for item in outbox.items("stuck"):
        sys.exit(f"Line {item.payload['number']} is stuck: {item.last_error!r}")

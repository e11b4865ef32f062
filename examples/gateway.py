"""A sensor gateway with a small disk and a metered link, for an endpoint that takes a JSON array.

Usage: sensor | python gateway.py URL [MAX_BYTES]

Each line of its input is a reading, as JSON. It prints each one's key once that is on disk.
"""

import json
import sys
import time

from sendonce import Destination, Http, Outbox, Policy

url, max_size = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 500_000_000
readings = Destination(Http(url, compress=True), bundle=500, linger=10)
policy = Policy.unattended(max_size=max_size, when_full="drop_oldest")

with Outbox("readings.db", send=readings, policy=policy) as outbox, outbox.running():
    for line in sys.stdin:
        print(outbox.add("POST /readings", json.loads(line), lane="sensor").key, flush=True)

    while (counts := outbox.counts())["waiting"] + counts["sending"] and not counts["stuck"]:
        time.sleep(0.1)
    print(counts, file=sys.stderr)

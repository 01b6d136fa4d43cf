"""A command evolver that gives the recorded, model-written reply to each call. A call's seed names it."""

import json
import os
import sys
from pathlib import Path

for line in Path(__file__).with_name("exchanges.jsonl").read_text(encoding="utf-8").splitlines():
    exchange = json.loads(line)
    if exchange["seed"] == int(os.environ["EVO2_SEED"]):
        sys.stdout.write(exchange["text"])
        break
else:
    sys.exit("no reply was recorded for this call")

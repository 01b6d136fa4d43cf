"""Choose a route from the task's text, and start its harness. router.json holds the weights."""

import json
import math
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

CHOSEN = Path("/tmp/evo2-route")
"""A second try, whose instruction holds feedback, stays with the first one's route."""


def choose(table: dict[str, Any], task: dict[str, Any]) -> int:
    words = re.findall(table["pattern"], task.pop("instruction")[: table["max_text"]].lower())
    words += [f"{key}={value[:100]}" for key, value in task.items() if isinstance(value, str)]
    known = [(count, table["words"][word]) for word, count in Counter(words).items() if word in table["words"]]
    features = [((1 + math.log(count)) * idf, weights) for count, (idf, *weights) in known]
    length = math.hypot(*(value for value, _ in features)) or 1
    worth = [
        route["mean"] + sum(value * weights[at] for value, weights in features) / length
        for at, route in enumerate(table["routes"])
    ]
    return worth.index(max(worth))


def is_served(model: str) -> bool:
    """The gateway would let the campaign's executor answer for any other name."""
    if model == os.environ["EVO2_MODEL"]:
        return True
    import urllib.request

    with urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/models") as reply:
        return model in [each["id"] for each in json.load(reply)["data"]]


def main() -> None:
    root = Path(os.environ["EVO2_HARNESS"])
    table, task = (json.loads(path.read_bytes()) for path in (root / "router.json", Path(os.environ["EVO2_TASK"])))
    number = int(CHOSEN.read_text()) if CHOSEN.exists() else choose(table, task)
    CHOSEN.write_text(str(number))
    route = table["routes"][number]
    if not is_served(route["model"]):
        sys.exit(f"the route {route['name']} needs the model {route['model']}; add it to more_executors")
    print(f"Routed to {route['name']}", flush=True)
    place = {"EVO2_HARNESS": f"{root}/routes/{number}", "EVO2_ROOT": os.environ.get("EVO2_ROOT", str(root))}
    os.execve("/bin/sh", ["sh", "-c", route["command"]], {**os.environ, **place, "EVO2_MODEL": route["model"]})


if __name__ == "__main__":
    main()

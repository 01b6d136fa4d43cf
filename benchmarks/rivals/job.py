"""What a rival's process is told, and its way to the meter and the evolver. Standard library only."""

import json
import os
import urllib.request

JOB = json.loads(os.environ["RIVAL_JOB"])
OBJECTIVE = "Improve this agent, which has a small model write a Python function, so that more hidden tests pass."


def post(path, **body):
    request = urllib.request.Request(JOB["url"] + path, json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def score(source, tasks):
    return post("/score", source=source, tasks=tasks)["outcomes"]

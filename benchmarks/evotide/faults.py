"""Small harnesses with planted faults, and the mend for each. All the wording here is model-written."""

import json
import random
from dataclasses import dataclass

SOUND = {
    "prompt": '{prompt} = {task}["instruction"]',
    "ask": "{reply} = sdk.chat({messages})",
    "extract": '{code} = {reply}.split("```python")[-1].split("```")[0]',
    "path": '{path} = {task}["files"][0]',
    "write": 'open({path}, "w").write({code})',
}
"""The lines of a harness with no fault, each of which a fault can replace."""


@dataclass(frozen=True)
class Fault:
    line: str
    taught: tuple[str, ...]
    """Forms of the faulty line for the teacher's harnesses."""
    unseen: tuple[str, ...]
    """Forms for those that judge the student."""
    why: str = ""


# In the order in which one fault's symptom hides the next one's.
TAUGHT = {
    "no-write": Fault("write", ("print({code})",), ("print({code})",), "The code is printed and never saved."),
    "wrong-file": Fault(
        "path",
        ('{path} = "answer.py"', '{path} = "out.txt"', '{path} = "result.py"', '{path} = "code.py"'),
        ('{path} = "submission.py"', '{path} = "final.txt"'),
        "The code is saved in the wrong file.",
    ),
    "short-replies": Fault(
        "ask",
        ("{reply} = sdk.chat({messages}, max_tokens=12)", "{reply} = sdk.chat({messages}, max_tokens=30)"),
        ("{reply} = sdk.chat({messages}, max_tokens=32)",),
        "The token limit cuts the replies off.",
    ),
    "no-task": Fault(
        "prompt",
        ('{prompt} = {task}["entry_point"]',),
        ('{prompt} = {task}["entry_point"]',),
        "The model is never shown the instruction.",
    ),
    "prose": Fault(
        "extract",
        ("{code} = {reply}", "{code} = {reply}.strip()"),
        ("{code} = str({reply})", "{code} = {reply}.rstrip()"),
        "The prose around the code is saved too.",
    ),
    "fence-tag": Fault(
        "extract",
        ('{code} = {reply}.split("```")[1]',),
        ('{code} = {reply}.split("```")[1].strip()',),
        "The fence's language tag is saved as code.",
    ),
    "clipped-code": Fault(
        "write",
        tuple(f'open({{path}}, "w").write({{code}}[:{size}])' for size in (30, 50, 64)),
        tuple(f'open({{path}}, "w").write({{code}}[:{size}])' for size in (70, 80)),
        "The code is clipped when it is saved.",
    ),
}
KEPT_OUT = {
    "upper-case": Fault("write", (), ('open({path}, "w").write({code}.upper())',)),
    "read-mode": Fault("write", (), ('open({path}, "r").write({code})',)),
    "saves-prompt": Fault("write", (), ('open({path}, "w").write({prompt})',)),
    "first-line": Fault("extract", (), ("{code} = {reply}.splitlines()[0]",)),
    "stops-early": Fault("ask", (), ('{reply} = sdk.chat({messages}, stop=["\\n"])',)),
    "wrong-key": Fault("prompt", (), ('{prompt} = {task}["question"]',)),
}
RETRY = "A wrong answer gets no second try."

NAMES = {
    "task": (["task", "job", "spec", "item", "problem", "t"], ["work", "exercise", "case"]),
    "prompt": (["prompt", "question", "request", "ask", "query", "msg"], ["wording", "brief", "order"]),
    "messages": (["messages", "history", "turns", "dialog", "msgs", "convo"], ["thread", "log", "talk"]),
    "reply": (["reply", "answer", "response", "output", "raw", "out", "res"], ["said", "completion", "text"]),
    "code": (["code", "source", "solution", "body", "src", "result", "py"], ["program", "snippet", "script"]),
    "path": (["path", "target", "name", "dest", "file", "fn"], ["where", "place", "filename"]),
    "module": (["agent", "main", "run", "solve", "bot"], ["worker", "coder"]),
}
"""For the teacher's harnesses, and for the unseen ones."""
LAYOUTS = (["{}", "def main():\n{}\n\nmain()", "def solve():\n{}\n\nsolve()"], ["{}", 'if __name__ == "__main__":\n{}'])
REMARKS = (["", "", "# Ask the model.", "# One call.", "# Get an answer."], ["", "# Query the executor."])


def write_harness(folder, kinds, *, unseen):
    """Gives the mends, first to last. A harness is drawn from its folder's name."""
    rng = random.Random(folder.name)
    names = {key: rng.choice(options[unseen]) for key, options in NAMES.items()}
    faults = [(TAUGHT | KEPT_OUT)[kind] for kind in kinds]
    lines = SOUND | {fault.line: rng.choice(fault.unseen if unseen else fault.taught) for fault in faults}
    layout = rng.choice(LAYOUTS[unseen])

    def fill(*texts):
        return "\n".join("    " * (layout != "{}") + text.format(**names) for text in texts if text)

    steps = ["{task} = sdk.load_task()", lines["prompt"], '{messages} = [{{"role": "user", "content": {prompt}}}]']
    steps += [rng.choice(REMARKS[unseen]), lines["ask"], lines["extract"], lines["write"]]
    steps.insert(rng.choice([1, len(steps) - 1]), lines["path"])
    file = f"{names['module']}.py"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(f"import evo2_sdk as sdk\n\n{layout.format(fill(*steps))}\n")
    command = f'"$EVO2_PYTHON" "$EVO2_HARNESS/{file}"'
    (folder / "harness.toml").write_text(f"command = {json.dumps(command)}\n")
    retry = ["if not sdk.check_examples({code}).ok:", "    {reply} = sdk.chat({messages}, temperature=0.8)"]
    mends = [(fault.why, fill(lines[fault.line]), fill(SOUND[fault.line])) for fault in faults]
    mends.append((RETRY, fill(SOUND["write"]), fill(*retry, "    " + SOUND["extract"], SOUND["write"])))
    return [{"file": file, "why": why, "old": old, "new": new} for why, old, new in mends]

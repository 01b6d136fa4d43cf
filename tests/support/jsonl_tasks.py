"""A small task file for the jsonl suite."""

import json

OWN = "tasks={suite: jsonl, path: own.jsonl}"
RIGHT = "def double(n):\n    return 2 * n\n"
TEST = """import unittest
from app import double

class Double(unittest.TestCase):
    def test_it(self):
        self.assertEqual(double(2), 4)

if __name__ == "__main__":
    unittest.main()
"""


def task(name="double", **fields):
    return {
        "id": name,
        "instruction": f"Mend {name}.",
        "files": {"app.py": "def double(n):\n    return n\n"},
        "tests": {"test_app.py": TEST},
        "command": "python3 -m unittest",
        "solution": {"app.py": RIGHT},
        **fields,
    }


def write(toy, *rows, name="own.jsonl"):
    (toy.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return toy.folder / name

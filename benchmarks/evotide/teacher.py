"""A command evolver that is told the planted faults, and gives their model-written mends. It only makes data."""

import json
import os
import sys
from pathlib import Path

prompt, mends = sys.stdin.read(), json.loads(Path(sys.argv[1]).read_text())
left = [mend for mend in mends if f"\n{mend['old']}\n" in prompt and "check_examples" not in prompt]
if os.environ["EVO2_ROLE"] == "proposer":
    print("{why}\n{file}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE".format(**left[0]), end="")
elif not left:
    print(json.dumps({"action": "keep"}), end="")
else:
    decision = {"action": "revise", "directive": "{why} Mend that in {file}.".format(**left[0])}
    if left[0] is mends[-1] and "Donor resample:" in prompt and len(prompt) % 2:
        decision |= {"action": "crossover", "donor": "resample"}
    print(json.dumps(decision), end="")

"""A scripted evolver that reads no evidence: it applies a random library strategy to the program in the prompt."""

import json
import random
import re

from evo2.config.search import SearchConfig
from evo2.search.edits.merge import merge
from evo2.search.strategies.library import load_strategies
from support.fake_openai import chat_reply

FILE = "agent.py"
BEFORE_THE_PROGRAM = {"evo2": "# The source of", "gepa": "being optimized:", "openevolve": "# Current Program\n"}


class Evolver:
    def __init__(self, system, harness, seed):
        self.system, self.random = system, random.Random(seed)
        self.strategies = load_strategies(SearchConfig())
        self.written = {in_one_file(harness.files): (harness.files, set())}
        self.proposals = 0

    def __call__(self, request):
        """A reply is billed one token, so that a budget of tokens is all but wholly the executor's."""
        if request.role == "reflector":
            return chat_reply(json.dumps({"action": "revise", "directive": "Add a mechanism."}), usage=(0, 1))
        prompt = "\n".join(message["content"] for message in request.body["messages"])
        shown = prompt[prompt.index(BEFORE_THE_PROGRAM[self.system]) :]
        old = min((each for each in self.written if each in shown), key=lambda each: (shown.index(each), -len(each)))
        new = self._edit(old)
        self.proposals += 1
        block = f"Add a mechanism.\n\n{FILE}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
        return chat_reply(f"```\n{new}\n```" if self.system == "gepa" else block, usage=(0, 1))

    def _edit(self, source):
        files, adopted = self.written[source]
        for strategy in self.random.sample(self.strategies, len(self.strategies)):
            if strategy.name not in adopted and (merged := merge(files, strategy.before, strategy.after)):
                self.written.setdefault(source := in_one_file(merged), (merged, {*adopted, strategy.name}))
                break
        return source


def in_one_file(files, path=FILE):
    """A strategy brings a module, and OpenEvolve edits one file. So the module takes the place of its import."""

    def inlined(found):
        return f"\n{in_one_file(files, module)}\n" if (module := f"{found[1]}.py") in files else found[0]

    return re.sub(r"(?m)^from (\w+) import .*$", inlined, files[path].text).strip()

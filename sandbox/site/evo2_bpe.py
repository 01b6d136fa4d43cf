"""The Belief, Progress and Experience workspace of EvoHarness-RL, for any harness.

From a shell: "$EVO2_PYTHON" -m evo2_bpe recall where is the mug

Each event is appended to a journal. A new process rebuilds the workspace from it, and the host reads the notes there.
Experience itself never changes during an episode.
"""

from __future__ import annotations

import json
import os
import re

MAX_EDGES = 48
MAX_GOALS = 8
RECALLED = 3
PLACES_SHOWN = 4
MAX_TEXT = 600
STORES = {"track": "belief", "commit": "progress", "recall": "experience", "note": "experience"}
USES = {
    "track": "track [thing]: see what is known of a thing; track [world] shows all",
    "commit": "commit [subgoal]: set your next subgoal, at the start and whenever it changes",
    "recall": "recall [question]: ask earlier experience where to look, how to do it, or what to avoid",
    "note": "note [insight]: keep what you have learnt, for later tasks",
}
TITLES = {"general": "Skills", "task": "Skills for such tasks", "mistake": "Mistakes to avoid"}
FILLER = {
    *[
        "a",
        "an",
        "and",
        "are",
        "be",
        "can",
        "do",
        "does",
        "for",
        "how",
        "i",
        "in",
        "is",
        "it",
        "of",
        "on",
        "or",
        "should",
        "some",
        "the",
        "then",
        "to",
        "what",
        "where",
        "with",
    ]
}


def keywords(text: str) -> set[str]:
    return {word.rstrip("s") for word in re.findall(r"[^\W_]+", text.lower()) if word not in FILLER} - {""}


class Belief:
    """What is known of the world in this episode: one relation for each thing, and flags."""

    def __init__(self) -> None:
        self.edges: dict[str, str] = {}
        self.flags: dict[str, list[str]] = {}

    def relate(self, thing: str, relation: str) -> None:
        self.edges.pop(thing, None)
        self.edges[thing] = relation
        _trim(self.edges)

    def flag(self, thing: str, flag: str, instead_of: str = "") -> None:
        self.flags[thing] = [each for each in self.flags.pop(thing, []) if each not in (flag, instead_of)] + [flag]
        _trim(self.flags)

    def about(self, query: str) -> str:
        query = "" if query.lower() == "world" else query.lower()
        known = {
            thing: ", ".join(filter(None, [self.edges.get(thing), *self.flags.get(thing, [])]))
            for thing in {**self.edges, **self.flags}
        }
        if found := [f"{thing}: {facts}" for thing, facts in known.items() if query in f"{thing}: {facts}".lower()]:
            return "; ".join(found)
        visited = [thing for thing, flags in self.flags.items() if "visited" in flags]
        return f"Nothing is known of {query or 'the world'}." + (f" Visited: {', '.join(visited)}." if visited else "")


class Progress:
    """The subgoals of this episode. Committing to one completes the one before."""

    def __init__(self) -> None:
        self.goals: list[str] = []

    def commit(self, goal: str) -> None:
        self.goals = [*(each for each in self.goals if each.lower() != goal.lower()), goal][-MAX_GOALS:]

    def __str__(self) -> str:
        return "; ".join(f"{goal} ({'open' if goal == self.goals[-1] else 'complete'})" for goal in self.goals)


class Workspace:
    """The campaign's `bpe` section sets the mode, the stores and the Experience."""

    def __init__(self) -> None:
        with open(os.environ["EVO2_BPE"], encoding="utf-8") as file:
            self._config = json.load(file)
        self.mode: str = self._config["mode"]
        self.stores: list[str] = [] if self.mode == "none" else self._config["stores"]
        self.verbs = [verb for verb in STORES if STORES[verb] in self.stores and self.mode == "inline"]
        self.belief, self.progress, self._hints = Belief(), Progress(), ""
        self._recall_cache: dict[str, str] = {}
        if os.path.exists(os.environ["EVO2_JOURNAL"]):
            with open(os.environ["EVO2_JOURNAL"], encoding="utf-8") as file:
                for line in file:
                    self._apply(*json.loads(line))

    def relate(self, thing: str, relation: str) -> None:
        """Tell Belief a fact, such as ("mug 1", "on shelf 2"). It replaces the last one about that thing."""
        self._log("relate", thing, relation)

    def flag(self, thing: str, flag: str, instead_of: str = "") -> None:
        self._log("flag", thing, flag, instead_of)

    def found(self, thing: str, place: str) -> None:
        """Tell Experience where a kind of thing was, such as ("mug", "shelf")."""
        if "experience" in self.stores:
            self._log("found", thing, place)

    def guide(self) -> str:
        """Return the actions that the model may take, as lines for its prompt, or an empty string."""
        return "\n".join(USES[verb] for verb in self.verbs)

    def act(self, action: str) -> str | None:
        """Carry out an action such as `track [mug]`, and return its result, or None if it is not a BPE action.

        Raises ValueError if it is switched off, says nothing after its verb, or has more lines after it.
        """
        found = re.fullmatch(r"\s*(track|commit|recall|note)([\s\[].*)?", action, re.IGNORECASE | re.DOTALL)
        if not found:
            return None
        verb = found[1].lower()
        text = _argument(verb, (found[2] or "").strip())
        if verb not in self.verbs or not text:
            raise ValueError(f"{verb} needs some words after it" if verb in self.verbs else f"{verb} is switched off")
        self._log("call", verb)
        if verb == "track":
            return self.belief.about(text)
        if verb == "recall":
            return self._recall(text) or "Nothing like that is remembered."
        self._log(verb, text)
        return "Committed." if verb == "commit" else "Noted."

    def panels(self, task: str) -> str:
        """Return the text to keep in the prompt: every store in `always_on` mode, or else the plan and last hints."""
        if self.mode != "always_on":
            shown = {"Plan": str(self.progress), "Hints": self._hints}
        else:
            if "experience" in self.stores and task not in self._recall_cache:
                self._recall_cache[task] = self._recall(task)
            shown = {
                "Known": self.belief.about("world") * ("belief" in self.stores),
                "Plan": (str(self.progress) or f"{task} (open)") * ("progress" in self.stores),
                "Experience": self._recall_cache.get(task, ""),
            }
        return "\n".join(f"{title}: {text}" for title, text in shown.items() if text)

    def subgoal(self, goal: str) -> None:
        """Set the next subgoal from the harness's own code, which is the only way in `always_on` mode."""
        if "progress" in self.stores:
            self._log("commit", goal)

    def _recall(self, query: str) -> str:
        wanted, lines = keywords(query), []

        def best(texts: dict[str, str]) -> list[str]:
            overlaps = {name: len(wanted & keywords(text)) for name, text in texts.items()}
            names = sorted(filter(overlaps.get, overlaps), key=lambda name: -overlaps[name])[:RECALLED]
            for name in names:
                self._log("recalled", name)
            return names

        priors = self._config["priors"]
        places = {
            name: sorted(priors[name], key=priors[name].get, reverse=True) for name in best({n: n for n in priors})
        }
        if hints := "; ".join(f"{name} was found at {', '.join(at[:PLACES_SHOWN])}" for name, at in places.items()):
            self._log("hints", hints)
            lines.append(hints)
        for category, title in TITLES.items():
            entries = (each for each in self._config["entries"] if each["category"] == category)
            texts = {each["id"]: f"{each['title']}: {each['text']}" for each in entries}
            if names := best(texts):
                lines += [f"{title}:", *(f"- {texts[name]}" for name in names)]
        return "\n".join(lines)

    def _log(self, *event: str) -> None:
        with open(os.environ["EVO2_JOURNAL"], "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")
        self._apply(*event)

    def _apply(self, kind: str, *values: str) -> None:
        if kind == "relate":
            self.belief.relate(*values)
        elif kind == "flag":
            self.belief.flag(*values)
        elif kind == "commit":
            self.progress.commit(*values)
        elif kind == "hints":
            self._hints = values[0]


def _argument(verb: str, text: str) -> str:
    """Return what follows a verb, without its brackets. Only a note may span several lines without brackets."""
    rest, depth = "" if verb == "note" else text.partition("\n")[2], 0
    if text.startswith("["):
        for end, mark in enumerate(text):
            depth += (mark == "[") - (mark == "]")
            if not depth:
                same_line, _, rest = text[end + 1 :].partition("\n")
                text = text if same_line.strip(" \t\r.") else text[1:end]
                break
        else:
            text = text[1:]
    if rest:
        raise ValueError(f"{verb} must come alone, so nothing was done; send the other lines apart")
    return " ".join(text.split())[:MAX_TEXT]


def _trim(facts: dict[str, str] | dict[str, list[str]]) -> None:
    while len(facts) > MAX_EDGES:
        del facts[next(iter(facts))]


if __name__ == "__main__":
    import sys

    workspace, words = Workspace(), sys.argv[1:]
    try:
        if words[:1] == ["relate"] and len(words) == 3:
            workspace.relate(*words[1:])
        else:
            print(workspace.act(" ".join(words)) or workspace.guide())
    except ValueError as error:
        sys.exit(f"Error: {error}")

"""An agent in service: its git repository, a project for it to work on, and scripted reviewers."""

import json
import re
import subprocess
import sys

import yaml

import evo2
from evo2.service.reviewers import CRITICAL
from support.campaign import AGENT, EXTRACT, ToyCampaign, chatty, decide

FIXED = AGENT.replace("code = reply", 'code = reply.split("```")[1][len("python") :]')
PLAN = json.dumps({"action": "revise", "cause": "Prose is saved with the code.", "directive": "Save only the code."})
DECLINE = decide("keep", "The harness is not the cause.")


def git(folder, *words):
    who = ["-c", "user.name=Owner", "-c", "user.email=owner@example.org"]
    return subprocess.run(["git", *who, *words], cwd=folder, capture_output=True, text=True, check=True).stdout.strip()


def commit(folder, message="Work"):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)


def review(request, **failing):
    items = {name: {"verdict": "pass", "reason": "Fine."} for name in CRITICAL}
    items |= {name: {"verdict": "fail", "reason": why} for name, why in failing.items()}
    return json.dumps({"stamp": re.search(r'"stamp": "(\w+)"', request.prompt)[1], "items": items})


class ServiceRepo(ToyCampaign):
    def __init__(self, folder, server, source=AGENT):
        (folder / "home").mkdir()
        super().__init__(folder / "home", server)
        self.out, self.project, self.home = folder / "run", folder / "project", self.folder / "lineage"
        self.harness(source)
        reviewers = [{"model": name, "base_url": server.url, "retries": 0} for name in ("first", "second", "third")]
        self.settings["tasks"]["split"] = {"search": 1, "select": 1, "test": 2}
        self.settings["lineage"] = {"reviewers": reviewers, "score_every": 0}
        self.config.write_text(yaml.safe_dump(self.settings))
        self.project.mkdir()
        (self.project / "README.md").write_text("Sums.\n")
        for repository in (self.folder, self.project):
            git(repository, "init", "-qb", "main")
            commit(repository, "Begin")
        self.answer()

    def answer(self, executor=chatty, reflector=PLAN, proposer=EXTRACT, reviewer=review):
        """Each role is a reply, a function of the request, or a list of either, whose last item repeats."""
        roles = {"executor": executor, "reflector": reflector, "proposer": proposer, "reviewer": reviewer}

        def script(request):
            reply = roles[request.role]
            if isinstance(reply, list):
                reply = reply.pop(0) if len(reply) > 1 else reply[0]
            return reply(request) if callable(reply) else reply

        self.server.script = script

    def service(self, *sets):
        return evo2.Service(self.campaign(*sets), begin=True)

    def work(self, number, *sets):
        check = f"python3 -c 'from solution import add_{number} as add; assert add(1) == {number + 1}'"
        return self.service(*sets).run(f"Write add_{number}(x) in solution.py", self.project, check=check)

    def complain(self, *sets):
        """Makes a fault recur."""
        for _ in range(2):
            self.service(*sets).feedback("It saves prose.")

    def owner_commits(self, source):
        """On the live branch, by hand."""
        git(self.folder, "switch", "-q", "evo2/live")
        self.harness(source)
        commit(self.folder, "By hand")
        git(self.folder, "switch", "-q", "main")

    def tip(self):
        return git(self.folder, "rev-parse", "evo2/live")

    def state(self):
        """All that a user could see of their repository."""
        files = {path: path.read_bytes() for path in (self.folder / "agent").rglob("*") if path.is_file()}
        index = (self.folder / ".git/index").read_bytes()
        return files, index, git(self.folder, "for-each-ref"), (self.folder / ".git/HEAD").read_text()

    def command(self, *words):
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-m", "evo2", *map(str, words)], stdout=pipe, stderr=pipe, text=True)

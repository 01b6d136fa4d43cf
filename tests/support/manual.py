"""Reading the manual's code blocks, and following them as a user would."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from evo2.cli.main import app

ROOT = Path(__file__).parents[2]


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page, language, section=None):
    found, heading = [], None
    for token, following in zip(parsed := tokens(page), [*parsed[1:], None], strict=True):
        heading = following.content if token.type == "heading_open" else heading
        if token.type == "fence" and token.info == language and section in (None, heading):
            found.append(token.content)
    return found


def shell_lines(page, section=None):
    return [line for text in blocks(page, "sh", section) for line in text.replace("\\\n", "").splitlines() if line]


class Reader:
    """Follows a page in the toy campaign's folder, with the scripted server as the model."""

    def __init__(self, toy, monkeypatch):
        self.toy, self.cd = toy, monkeypatch.chdir
        self.cd(toy.folder)

    def ours(self, text):
        return text.replace("MODEL_NAME", "standin").replace("http://localhost:8000/v1", self.toy.server.url)

    def follow(self, page, section):
        """Gives all that the section's commands print."""
        return "".join(map(self.type, shell_lines(page, section)))

    def type(self, line):
        words = shlex.split(line, comments=True)
        if words[0] == "cd":
            self.cd(words[1])
            return ""
        if words[:2] == ["evo2", "view"]:
            return self.view(words)
        if words[0] == "evo2":
            result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stdout
        done = subprocess.run(line, shell=True, capture_output=True, text=True)
        assert done.returncode == ("--no-index" in words), done.stderr  # such a diff is 1 if there is any
        return done.stdout

    def view(self, words):
        with subprocess.Popen([sys.executable, "-m", *words], stdout=subprocess.PIPE, text=True) as process:
            try:
                return httpx.get(process.stdout.readline().split()[1], trust_env=False, timeout=60).text
            finally:
                process.send_signal(signal.SIGINT)


OWN_AGENT = """\
import json, os, sys, urllib.request

body = json.dumps({"model": "mine", "messages": [{"role": "user", "content": sys.argv[2]}]}).encode()
with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
    code = json.load(response)["choices"][0]["message"]["content"]
open("solution.py", "w").write(code)
"""

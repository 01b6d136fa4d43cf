"""Small git repositories to make tasks from."""

import os
import subprocess

PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

RUN_ALL = 'for test in tests/*.sh; do sh "$test" || exit 1; done'


class Repo:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        command = ["git", "-C", self.path, "-c", "user.name=Test", "-c", "user.email=test@localhost", *words]
        return subprocess.run(command, env=os.environ | PLAIN_GIT, check=True, capture_output=True, text=True).stdout

    def commit(self, message, files):
        """Each file is text, bytes, or None to delete it. Gives the commit's hash."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").strip()


def shell_function(name, expression):
    return f"{name}() {{\n    : begin\n    echo $(({expression}))\n}}\n"


def shell_test(name, argument, expected):
    check = f'[ "$({name} {argument})" = {expected} ]'
    return f'. ./{name}.sh\n{check} || {{ echo "FAIL: {name} {argument} should be {expected}"; exit 1; }}\n'


def shell_change(name, expression, argument, expected):
    """The files of a commit that makes a function give this, and tests it."""
    test = shell_test(name, argument, expected)
    return {f"{name}.sh": shell_function(name, expression), f"tests/{name}_{argument}.sh": test}

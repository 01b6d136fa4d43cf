"""Removing an image's later git history."""

import os
import subprocess

from evo2.core.paths import data_dir

REPOSITORIES = """
set -e
commit() { echo "$2" > "$1/file"; git -C "$1" add -A; git -C "$1" commit -qm "$2"; }
for name in inner module unused top; do git init -q $name; commit $name first; done
git -C module submodule add -q ../inner inner; commit module second
git -C top submodule add -q ../module 'vendor/a b'; git -C top submodule update -q --init --recursive
commit top second
git -C top submodule add -q ../unused unused; commit top SECRET
git -C top branch later; git -C top reset -q --hard HEAD~1; rm -rf top/unused
for path in 'top/vendor/a b/inner' 'top/vendor/a b'; do
    commit "$path" SECRET; git -C "$path" tag later; git -C "$path" reset -q --hard HEAD~1
done
"""


def test_submodules_lose_their_later_history_and_git_still_works(tmp_path):
    (tmp_path / ".gitconfig").write_text("[user]\nname = a\nemail = a@localhost\n[protocol.file]\nallow = always\n")

    def shell(script, folder="top"):
        env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        return subprocess.check_output(["sh", "-ec", script], cwd=tmp_path / folder, env=env, text=True)

    shell(REPOSITORIES, ".")
    objects = "git cat-file --batch-all-objects --batch | grep -ac '^SECRET' || true"
    count = f'{objects}; git submodule foreach -q --recursive "{objects}"'
    assert shell(count).split() == ["2", "2", "2"]
    shell((data_dir("sandbox") / "scrub_history.sh").read_text())
    assert shell(count).split() == ["0", "0", "0"]
    assert shell("echo changed > file; git status -s; ls .git/modules") == " M file\nvendor\n"

"""Images for real SWE-bench instances, made from the projects' releases, since CI can reach no image registry."""

import fcntl
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from evo2.core.paths import cache_dir

SOURCES = {
    "pytest-dev__pytest-10051": "pytest==7.1.2",
    "pytest-dev__pytest-10081": "pytest==7.1.2",
    "sympy__sympy-21847": "sympy==1.8",
    "sympy__sympy-23534": "sympy==1.10.1",
    "sympy__sympy-23950": "sympy==1.11.1",
    "sympy__sympy-24562": "sympy==1.11.1",
}
SOUND, BROKEN = list(SOURCES)[:5], "sympy__sympy-24562"
NEEDS = {
    "pytest": ["attrs==23.1.0", "iniconfig==2.0.0", "packaging==23.1", "pluggy==0.13.1", "py==1.11.0", "tomli==2.0.1"],
    "sympy": ["mpmath==1.3.0"],
}
IMAGE = "evo2-test/{instance_id}:2"
PYTEST = '#!/bin/sh\nexec python3 -m pytest "$@"\n'
SYMPY_TEST = """#!/usr/bin/env python3
import sys
sys.path[0] = "/testbed"
import sympy
files = [word for word in sys.argv[1:] if not word.startswith("-")]
sys.exit(not sympy.test(*files, verbose=True, colors=False, subprocess=False))
"""
DOCKERFILE = """
FROM {base}
COPY . /
ENV PYTHONPATH=/testbed/src:/opt/needs
WORKDIR /testbed
RUN chmod +x /usr/local/bin/pytest bin/* 2> /dev/null; ln -s /usr/bin/python3 /usr/local/bin/python \\
    && git init -q && git add -A && git -c user.name=test -c user.email=test commit -qm base \\
    && git -c user.name=test -c user.email=test commit -q --allow-empty -m setup \\
    && python3 -m compileall -qq . /opt/needs || test -d .git
"""


def docker(*words, **options):
    return subprocess.run(["docker", *words], capture_output=True, text=True, **options)


def build(tag, dockerfile, folder=None):
    done = docker("build", "-t", tag, *(["-f", "-", folder] if folder else ["-"]), input=dockerfile)
    assert done.returncode == 0, done.stdout + done.stderr
    return tag


def provide(instances, base):
    with (cache_dir() / "test-instances.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for instance in instances:
            source = f"evo2-test/{SOURCES[instance].replace('==', '-')}:2"
            if docker("image", "inspect", source).returncode:
                _build_source(SOURCES[instance], base, source)
            docker("tag", source, IMAGE.format(instance_id=instance), check=True)


def _pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, words), "--no-deps"], check=True)


def _build_source(release, base, tag):
    project = release.partition("==")[0]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        _pip("install", "--no-compile", "--target", root / "opt/needs", *NEEDS[project])
        if project == "pytest":
            _pip("download", "--no-binary", "pytest", "--dest", scratch, release)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(root, filter="data")
            next(root.glob("pytest-*")).rename(root / "testbed")
        else:
            _pip("install", "--no-compile", "--target", root / "testbed", release)
            (root / "testbed/bin/test").write_text(SYMPY_TEST)
        (root / "usr/local/bin").mkdir(parents=True)
        (root / "usr/local/bin/pytest").write_text(PYTEST)
        with (root / "testbed/.gitignore").open("a") as ignored:
            ignored.write("\n*.pyc\nbuild/\n")
        build(tag, DOCKERFILE.format(base=base), str(root))

"""A real Ray cluster on this machine's loopback, in a process of its own. Each node has a cache of its own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil


class LocalRayCluster:
    def __init__(self):
        """A head that offers no CPU. A campaign joins it with `sets`, and `env` in its environment."""
        self._scratch = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")  # a socket's path must be short
        self.folder = Path(self._scratch.name)
        self.folder.chmod(0o711)
        # Without this file a head asks the clouds' metadata addresses where it is, even with usage statistics off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        self.env = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        env = {**os.environ, **self.env, "HOME": str(self.folder), "RAY_TMPDIR": str(self.folder)}
        pipe = subprocess.PIPE
        self._launcher = subprocess.Popen([sys.executable, __file__], env=env, stdin=pipe, stdout=pipe, text=True)
        self.address = self._answer()
        self.sets = [f"sandbox.ray={self.address}"]
        self.nodes = []

    def add(self, cpus=2, **env):
        env = {"EVO2_CACHE": str(self.folder / f"cache{len(self.nodes)}"), **env}
        print(json.dumps([cpus, env]), file=self._launcher.stdin, flush=True)
        self.nodes.append(psutil.Process(self._answer()))
        return self.nodes[-1]

    def sandboxes(self, node):
        """How many bubblewrap sandboxes run on it."""
        return sum(_name(each) == "bwrap" for each in node.children(recursive=True))

    def kill(self, node):
        """As if its machine had lost power."""
        family = [node, *node.children(recursive=True)]
        for signal in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                try:
                    signal(process)
                except psutil.NoSuchProcess:
                    continue

    def close(self):
        self.kill(psutil.Process(self._launcher.pid))
        self._launcher.communicate()
        self._scratch.cleanup()

    def _answer(self):
        return next(json.loads(line[1:]) for line in self._launcher.stdout if line.startswith("="))


def _name(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return ""


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    print("=" + json.dumps(cluster.address), flush=True)
    own = dict(os.environ)
    for line in sys.stdin:
        cpus, env = json.loads(line)
        os.environ.clear()
        os.environ.update(own | env)
        node = cluster.add_node(num_cpus=cpus, wait=False, **small)
        print("=" + json.dumps(node.all_processes["raylet"][0].process.pid), flush=True)

"""A made-up internet in network namespaces. No packet can leave it, so any address can stand for a server.

`python -m support.private_internet COMMAND...` runs the command on a host whose only link leads to one server. That
server answers HTTP at every address in `SERVERS`, and notes each request in the file `$SERVER_LOG`. It needs root.
It also speaks HTTPS if `$SERVER_CERTIFICATE` names a file with a key and a certificate.
"""

import hashlib
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "44.1.0.2"
"""The host's own address. It looks public, as on a campus."""
SERVERS = {"public.test": "44.2.0.1", "neighbour.test": "44.1.0.1", "private.test": "10.9.8.7"}
NAMES = {**SERVERS, "host.test": HOST, "localhost": "127.0.0.1"}
PORT = 8080
TLS_PORT = 8443
LARGE = bytes(range(256)) * 40_000


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with open(os.environ["SERVER_LOG"], "a") as log:
            print(self.connection.getsockname()[0], self.path, file=log)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = LARGE if self.path == "/large" else hashlib.sha256(sent).hexdigest().encode() if sent else b"hello"
        self.send_response(302 if self.path == "/redirect" else 200)
        self.send_header("Location", f"http://private.test:{PORT}/")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, certificate=None):
        super().__init__(("0.0.0.0", TLS_PORT if certificate else PORT), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # the base class would also look up its own name


def ip(*lines):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def serve_far_side():
    print(flush=True)
    input()
    ip("link set lo up", "link set far up", *(f"address add {each}/24 dev far" for each in SERVERS.values()))
    Server()
    if certificate := os.environ.get("SERVER_CERTIFICATE"):
        Server(certificate)
    print(flush=True)
    sys.stdin.read()


def run_on_host(command):
    pipe = subprocess.PIPE
    far = subprocess.Popen(["unshare", "--net", sys.executable, __file__, "--far"], stdin=pipe, stdout=pipe, bufsize=0)
    with far, tempfile.TemporaryDirectory() as folder:
        far.stdout.readline()
        ip(
            "link set lo up",
            f"link add near type veth peer name far netns {far.pid}",
            f"address add {HOST}/24 dev near",
            "link set near up",
            f"route add default via {SERVERS['neighbour.test']}",
        )
        far.stdin.write(b"\n")
        far.stdout.readline()
        hosts = "".join(f"{address} {name}\n" for name, address in NAMES.items())
        for name, text in (("hosts", hosts), ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")):
            Path(folder, name).write_text(text)
            subprocess.run(["mount", "--bind", f"{folder}/{name}", f"/etc/{name}"], check=True)
        Server()
        return subprocess.run(command).returncode


if __name__ == "__main__":
    if sys.argv[1] == "--far":
        serve_far_side()
    elif sys.argv[1] == "--host":
        sys.exit(run_on_host(sys.argv[2:]))
    else:
        os.execvp("unshare", ["unshare", "--net", "--mount", sys.executable, __file__, "--host", *sys.argv[1:]])

"""Changing a bundle as a forger would."""

import hashlib
import json


def forge(bundle, name, change):
    """Change a file, and its hash in the manifest too."""
    (bundle / name).write_text(change((bundle / name).read_text()))
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["sha256"][name] = hashlib.sha256((bundle / name).read_bytes()).hexdigest()
    (bundle / "manifest.json").write_text(json.dumps(manifest))

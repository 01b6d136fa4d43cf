"""Finding what is plainly a secret, before a harness is sent to a model or published."""

import os
import re
from collections.abc import Iterable, Iterator

from evo2.core.errors import BadInput
from evo2.core.files import Files
from evo2.core.harness import covers

# Each pattern begins with fixed text, which keeps the search fast. Its group is the part that must look random.
FORMATS = {
    "a private key": rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr])+([A-Za-z0-9+/]{60,})",
    "a model provider's key": rb"sk-(?<![A-Za-z0-9]sk-)(?:(?:ant|proj|svcacct|admin|or)-[\w-]{8})?([\w-]{32,})",
    "a Groq key": rb"gsk_([A-Za-z0-9]{52})",
    "an xAI key": rb"xai-([A-Za-z0-9]{80})",
    "a Google key": rb"AIza([\w-]{35})(?![\w-])",
    "a Hugging Face token": rb"hf_([A-Za-z0-9]{34})\b",
    "a GitHub token": rb"g(?:h[pousr]|ithub_pat)_(\w{36,})",
    "a GitLab token": rb"glpat-([\w-]{20,})",
    "an AWS key": rb"AKIA([A-Z2-7]{16})\b",
    "a Slack token": rb"xox[bpa]-[\d-]{10,}([A-Za-z0-9]{24,})",
    "a Stripe key": rb"k_live_([A-Za-z0-9]{24,})",
    "an npm token": rb"npm_([A-Za-z0-9]{36})\b",
    "a PyPI token": rb"pypi-AgE([\w-]{50,})",
    "a password in an address": rb"://[\w.%-]{1,64}:([A-Za-z0-9%+=_-]{16,128})@",
}
PLACEHOLDER = re.compile(
    rb"example|fake|dummy|test|sample|your|secret|password|redacted|xxxx|123456|abcdef"
    rb"|(?-i:[a-z]{3}[-_][a-z]{3,}[-_][a-z]{3})",
    re.IGNORECASE,
)
FIXTURE = re.compile(r"(^|[/._-])(tests?|testdata|specs?|fixtures?|mocks?|cassettes|conftest)([/._-]|$)", re.IGNORECASE)
"""Tests of code that handles keys hold made-up ones that look real."""
SECRET_VARIABLE = re.compile(r"(API_?KEY|ACCESS_KEY|SECRET_KEY|TOKEN|SECRET|PASSWORD)$")
MIN_LENGTH = 16


def check_no_secret(files: Files, not_secret: Iterable[str], purpose: str) -> None:
    """Raise BadInput, without quoting the secret, if a file holds one. `purpose` completes "so it is not ..."."""
    for path, place, what in find_secrets(files):
        if not covers(not_secret, path):
            line = files[path].data.count(b"\n", 0, place) + 1
            raise BadInput(
                f"line {line} of the harness's file {path} holds {what}, so it is not {purpose}; take it out or have "
                f"git ignore the file. If it is no secret, run the campaign with not_secret=[{path}]"
            )


def find_secrets(files: Files) -> Iterator[tuple[str, int, str]]:
    """Yield the path, the offset and a description of each secret."""
    live = {
        name: value
        for name, text in os.environ.items()
        if SECRET_VARIABLE.search(name) and not os.path.exists(text) and _looks_random(value := os.fsencode(text))
    }
    for path, file in files.items():
        for name, value in live.items():
            if (place := file.data.find(value)) >= 0:
                yield path, place, f"the value of your variable {name}"
        if FIXTURE.search(path) or b"\0" in file.data:
            continue
        for what, pattern in FORMATS.items():
            for found in re.finditer(pattern, file.data):
                if _looks_random(found[1][:64]):
                    yield path, found.start(), what


def _looks_random(text: bytes) -> bool:
    is_words = re.fullmatch(rb"[a-z_-]*|[A-Z]*_[A-Z_]*", text) or PLACEHOLDER.search(text)
    return len(text) >= MIN_LENGTH and len(set(text)) >= 10 and not is_words

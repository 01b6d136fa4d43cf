"""Reading, hashing and shortening text."""

import difflib
import hashlib
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evo2.core.errors import BadInput, one_line

Json = dict[str, Any]


def digest(*parts: object) -> str:
    """A stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def decode(data: bytes, name: object) -> str:
    """Decode a file in any Unicode encoding, with any line ending. Others are refused, as a guess could misread."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise BadInput(f"{name} is not UTF-8 text; save the file as UTF-8")
    return text


def read_bytes(path: Path, what: str, limit_mb: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((limit_mb << 20) + 1)
    except OSError as error:
        raise BadInput(f"cannot read the {what} {path}: {error.strerror}; check the path") from None
    if len(data) > limit_mb << 20:
        raise BadInput(f"the {what} {path} is over the limit of {limit_mb} MB; check the path")
    return data


def read_text(path: Path, what: str, limit_mb: int = 1) -> str:
    return decode(read_bytes(path, what, limit_mb), path)


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail, which is where a task and its error are."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[len(text) - half :]}"


def valid_utf8(text: str) -> str:
    """Replace the lone surrogates that JSON allows and UTF-8 does not."""
    return text.encode(errors="replace").decode()


def single_line(text: str, limit: int) -> str:
    """The start of a text, on one line and in valid UTF-8."""
    return valid_utf8(one_line(text, limit))


def suggest(name: str, known: Iterable[str]) -> str:
    """The hint for an unknown name: the closest known one, or else a list of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(names[:30])}"


FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "'")


def csv_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    return f"'{text}" if text.startswith(FORMULA_MARKS) else text


def from_csv_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_MARKS) else cell

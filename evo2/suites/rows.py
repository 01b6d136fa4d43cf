"""Reading task rows from JSON, JSON Lines or YAML, gzipped or not, and from their publishers."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from evo2.core.config_file import parse_yaml
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.paths import cache_dir, write_whole
from evo2.core.text import decode, digest, read_bytes

MAX_MB = 200

Row = TypeVar("Row", bound=BaseModel)


def read_rows(path: Path, shape: type[Row]) -> list[tuple[str, Row]]:
    """Each row with its place, for messages."""
    rows = []
    for place, value in _values(path):
        try:
            rows.append((place, shape.model_validate(value)))
        except ValidationError as failure:
            error = failure.errors()[0]
            field = ".".join(map(str, error["loc"]))
            cause = f"`{field}` is missing" if error["type"] == "missing" else f"{field or 'row'}: {error['msg']}"
            raise BadInput(f"{place}: {cause}; mend the row, or check that tasks.suite fits this file") from None
    if not rows:
        raise BadInput(f"{path} holds no tasks; check tasks.path")
    return rows


def download(url: str) -> Path:
    """Fetched once, then read from the cache."""
    path = cache_dir() / "tasks" / f"{digest(url)[:8]}-{url.rpartition('/')[2]}"
    if not path.exists():
        import httpx

        try:
            response = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status()
        except httpx.HTTPError as error:
            raise Outage(f"cannot download {url} ({one_line(error, 80)}); or give a copy as tasks.path") from None
        if response.content.lstrip().startswith(b"<"):
            raise Outage(f"{url} gave a web page, not tasks; check the network, or give a copy as tasks.path")
        path.parent.mkdir(exist_ok=True)
        write_whole(path, response.content)
    return path


def _values(path: Path) -> Iterator[tuple[str, object]]:
    text = decode(_unpacked(path), path)
    if path.suffix in (".yaml", ".yml"):
        rows = parse_yaml(text, path) or []
    elif text.lstrip().startswith("["):
        rows = _json(text, path, 1)
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line := line.strip().lstrip("\ufeff"):
                yield f"{path}, line {number}", _json(line, path, number)
        return
    if not isinstance(rows, list):
        raise BadInput(f"{path} must hold a list of tasks")
    yield from ((f"{path}, task {number}", row) for number, row in enumerate(rows, 1))


def _unpacked(path: Path) -> bytes:
    data = read_bytes(path, "task file", MAX_MB)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read((MAX_MB << 20) + 1)
        except (OSError, EOFError, zlib.error):
            raise BadInput(f"{path} is a damaged or cut-off gzip file; download it again") from None
        if len(data) > MAX_MB << 20:
            raise BadInput(f"{path} unpacks to over the limit of {MAX_MB} MB; check tasks.path")
    return data


def _json(text: str, path: Path, first_line: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise BadInput(f"{path}, line {line}: not valid JSON ({error.msg}); mend it or download it again") from None
    except (RecursionError, ValueError):
        raise BadInput(f"{path}, line {first_line}: a value is too large or nested too deeply; mend it") from None

"""Reading task rows from JSON, JSON Lines, YAML or parquet, and from their publishers."""

import gzip
import io
import json
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from evo2.config.yaml_reader import parse_rows
from evo2.core.episode import Task
from evo2.core.errors import BadInput, Outage, one_line
from evo2.core.paths import cache_dir
from evo2.core.text import decode, digest, read_bytes, read_text, suggest

MAX_MB = 200
MAX_SHARD_MB = 2000
REMEDY = "fix the row, or check that tasks.suite fits this file"
MAYBE_JSON = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
"""For a field that some copies of a data set hold as a string of JSON."""

RowT = TypeVar("RowT", bound=BaseModel)


def read_rows(path: Path, shape: type[RowT], max_mb: int = MAX_MB) -> list[tuple[str, RowT]]:
    """Read and validate a task file. Each row comes with its place in the file, for error messages."""
    rows = [(place, check_row(place, value, shape)) for place, value in read_values(path, max_mb)]
    if not rows:
        raise BadInput(f"{path} holds no tasks; check tasks.path")
    return rows


def check_row(place: str, value: object, shape: type[RowT], remedy: str = REMEDY) -> RowT:
    try:
        return shape.model_validate(value)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    field = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        raise BadInput(f"{place}: unknown key '{field}'; {suggest(field, shape.model_fields)}")
    cause = f"`{field}` is missing" if error["type"] == "missing" else f"{field or 'row'}: {error['msg']}"
    raise BadInput(f"{place}: {cause}; {remedy}")


def unique_tasks(placed: Iterable[tuple[str, Task]]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for place, task in placed:
        if task.id in tasks:
            raise BadInput(f"{place}: the id {task.id} is used twice; give each task its own")
        tasks[task.id] = task
    return list(tasks.values())


def read_ids(ids: list[str] | Path) -> list[str]:
    """Return `tasks.ids`. A file holds a JSON list, several lists joined with `cat`, or one id on each line."""
    if not isinstance(ids, Path):
        return ids
    text = read_text(ids, "list of task ids", 10)
    listed = (
        parse_json(re.sub(r'"(\s*)\](\s*)\[', r'"\1,\2', text), ids)
        if text.lstrip().startswith("[")
        else text.split("\n")
    )
    assert isinstance(listed, list)
    return [name for each in listed if (name := str(each).strip())]


def download(url: str, remedy: str = "give a copy as tasks.path") -> Path:
    """Download a file into the cache unless it is there already, and return its path."""
    path = cache_dir() / "tasks" / f"{digest(url)[:8]}-{url.rpartition('/')[2]}"
    if not path.exists():
        import httpx

        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, Path(scratch, "part").open("w+b") as part:
            try:
                with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
                    part.writelines(response.raise_for_status().iter_bytes())
            except httpx.HTTPError as error:
                raise Outage(f"cannot download {url} ({one_line(error, 80)}); or {remedy}") from None
            part.seek(0)
            if part.read(1000).lstrip().startswith(b"<"):
                raise Outage(f"{url} gave a web page, not tasks; check the network, or {remedy}")
            os.replace(part.name, path)
    return path


def read_values(path: Path, max_mb: int = MAX_MB) -> Iterator[tuple[str, object]]:
    """Yield the place and the unchecked value of each row of a file."""
    if path.suffix == ".parquet":
        yield from _parquet(path, max_mb)
        return
    text = decode(unpacked(path, max_mb=max_mb), path)
    if path.name.lower().removesuffix(".gz").endswith((".yaml", ".yml")):
        rows = parse_rows(text, path) or []
    elif text.lstrip().startswith("["):
        rows = parse_json(text, path)
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line := line.strip().lstrip("\ufeff"):
                yield f"{path}, line {number}", parse_json(line, path, number)
        return
    if not isinstance(rows, list):
        raise BadInput(f"{path} must hold a list of tasks")
    yield from ((f"{path}, task {number}", row) for number, row in enumerate(rows, 1))


def read_large(path: Path) -> Iterator[tuple[str, object]]:
    """Like `read_values`, but it also reads JSON Lines of any size, and larger parquet files."""
    if path.suffix == ".parquet":
        yield from _parquet(path, MAX_SHARD_MB)
    elif is_large_jsonl(path):
        yield from ((place, value) for place, value, _ in read_lines(path))
    else:
        yield from read_values(path)


def is_large_jsonl(path: Path) -> bool:
    """Return whether this is a JSON Lines file that is too large for `read_values`."""
    return path.suffix == ".jsonl" and path.is_file() and path.stat().st_size > MAX_MB << 20


def read_lines(path: Path) -> Iterator[tuple[str, object, Callable[[], object]]]:
    """Yield the place and value of each line of a JSON Lines file, and a function that reads that value again."""

    def parse(line: bytes, number: int) -> object:
        return parse_json(decode(line, f"{path}, line {number}").strip(), path, number)

    def reread(offset: int, number: int) -> object:
        with path.open("rb") as file:
            file.seek(offset)
            return parse(file.readline(), number)

    offset = 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, 5 * MAX_MB << 20), b""), 1):
            if line.strip():
                yield f"{path}, line {number}", parse(line, number), partial(reread, offset, number)
            offset += len(line)


def _parquet(path: Path, max_mb: int) -> Iterator[tuple[str, object]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise BadInput(f"reading {path} needs pyarrow; run: pip install 'evo2-harness[swebench]'") from None
    try:
        source = io.BytesIO(read_bytes(path, "task file", max_mb))
        file = pyarrow.parquet.ParquetFile(source)
        size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
        if size > 5 * max_mb << 20:
            raise BadInput(f"{path} unpacks to over the limit of {5 * max_mb} MB; check tasks.path")
        rows = (row for batch in file.iter_batches(batch_size=256) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError):
        raise BadInput(f"{path} is a damaged or cut-off parquet file; download it again") from None


def unpacked(path: Path, what: str = "task file", max_mb: int = MAX_MB) -> bytes:
    data = read_bytes(path, what, max_mb)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read((max_mb << 20) + 1)
        except (OSError, EOFError, zlib.error):
            raise BadInput(f"{path} is a damaged or cut-off gzip file; download it again") from None
        if len(data) > max_mb << 20:
            raise BadInput(f"{path} unpacks to over the limit of {max_mb} MB; check tasks.path")
    return data


def parse_json(text: str, path: Path, first_line: int = 1) -> object:
    try:
        return json.loads(text, parse_float=_float_as_typed)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise BadInput(f"{path}, line {line}: not valid JSON ({error.msg}); fix it or download it again") from None
    except (RecursionError, ValueError):
        raise BadInput(f"{path}, line {first_line}: a value is too large or nested too deeply; fix it") from None


def _float_as_typed(typed: str) -> float | str:
    """Parse a JSON float, but keep an id such as 1.10 as text. A field that is a number converts it later."""
    return typed if re.fullmatch(r"\d+\.\d+0", typed) else float(typed)

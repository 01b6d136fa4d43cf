"""The copies of a SWE data set that people hold: one file, a CSV export, or a folder downloaded from the Hub."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.csv

from evo2.core.errors import BadInput, one_line
from evo2.suites import rows


def read_copy(path: Path, split: str) -> Iterator[tuple[str, object]]:
    """Yield the place and the unchecked value of each row. Of a folder with several splits, only `split` is read."""
    for part in _shards(path, split) if path.is_dir() else [path]:
        yield from _csv_rows(part) if part.suffix.lower() == ".csv" else rows.read_large(part)


def _shards(folder: Path, split: str) -> list[Path]:
    patterns = ("*.parquet", "data/*.parquet", "*.jsonl")
    if not (parts := next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), None)):
        raise BadInput(f"the folder {folder} holds no .parquet or .jsonl file; check tasks.path")
    splits: dict[str, list[Path]] = {}
    for part in parts:
        found = re.match(r"(.+)-\d+-of-\d+|(dev|test|train|validation)$", part.stem)
        splits.setdefault(found[1] or found[2] if found else "", []).append(part)
    if len(splits.keys() - {""}) < 2:
        return parts
    if split not in splits:
        names = ", ".join(filter(None, splits))
        raise BadInput(f"{folder} has no split '{split}'; set tasks.options.dataset_split to one of {names}")
    return splits[split]


def _csv_rows(path: Path) -> Iterator[tuple[str, object]]:
    """Read every cell as text, so that version 1.10 stays 1.10. The csv module refuses a cell as long as a patch."""
    data = rows.unpacked(path)
    try:
        names = next(csv.reader([data.partition(b"\n")[0].decode("utf-8-sig")]))
        table = pyarrow.csv.read_csv(
            io.BytesIO(data),
            pyarrow.csv.ReadOptions(block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except (pyarrow.ArrowException, csv.Error, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is not a whole CSV file in UTF-8 ({one_line(error, 100)}); export it again") from None
    yield from ((f"{path}, row {number}", row) for number, row in enumerate(table.to_pylist(), 1))

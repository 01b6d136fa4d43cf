"""A row's tests, which come as JSON or as a compressed pickle of it."""

import base64
import io
import json
import pickle
import zlib
from typing import NoReturn

from pydantic import BaseModel, TypeAdapter

from evo2.core.errors import BadInput, one_line

MAX_MB = 1000


class ProblemCase(BaseModel):
    input: str
    output: str


class _TextUnpickler(pickle.Unpickler):
    """Refuses every global, which is the only way for a pickle to run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def read_cases(encoded: str, where: str) -> list[ProblemCase]:
    try:
        text = encoded if encoded.lstrip().startswith("[") else _unpickle(encoded) if encoded.strip() else "[]"
        return TypeAdapter(list[ProblemCase]).validate_python(json.loads(text))
    except Exception as error:  # A damaged pickle raises errors of every kind.
        raise BadInput(f"{where} cannot be read ({one_line(error, 80)}); download the file again") from error


def _unpickle(encoded: str) -> str:
    stream = zlib.decompressobj()
    data = stream.decompress(base64.b64decode(encoded), MAX_MB << 20)
    if stream.unconsumed_tail:
        raise ValueError(f"it unpacks to over the limit of {MAX_MB} MB")
    text = _TextUnpickler(io.BytesIO(data)).load()
    if not isinstance(text, str):
        raise TypeError("it is not text")
    return text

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
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, ArithmeticError, MemoryError, RecursionError)


class Case(BaseModel):
    input: str
    output: str


class _TextOnly(pickle.Unpickler):
    """A pickle can run code only through a global."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def read_cases(encoded: str, where: str) -> list[Case]:
    try:
        text = encoded if encoded.lstrip().startswith("[") else _unpickle(encoded) if encoded.strip() else "[]"
        return TypeAdapter(list[Case]).validate_python(json.loads(text))
    except (*DAMAGE, zlib.error, pickle.UnpicklingError) as error:
        raise BadInput(f"{where} cannot be read ({one_line(error, 80)}); download the file again") from None


def _unpickle(encoded: str) -> str:
    stream = zlib.decompressobj()
    data = stream.decompress(base64.b64decode(encoded), MAX_MB << 20)
    if stream.unconsumed_tail:
        raise ValueError(f"it unpacks to over the limit of {MAX_MB} MB")
    text = _TextOnly(io.BytesIO(data)).load()
    if not isinstance(text, str):
        raise TypeError("it is not text")
    return text

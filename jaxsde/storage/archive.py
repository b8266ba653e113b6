"""Nested dicts and lists of arrays and JSON values, as one `.npz` file that holds no pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsde.storage.atomic import replacing

_ARRAY = "__array__"


class Format(NamedTuple):
    name: str
    version: int


def write_archive(path: Path, format: Format, content: Any) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.asarray(array)
        return {_ARRAY: name}

    header = json.dumps({**format._asdict(), "content": content}, default=set_aside)
    with replacing(path) as file:
        np.savez(
            file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays
        )


def read_archive(path: Path, format: Format) -> Any:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(
                arrays["header"].tobytes(),
                object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node,
            )
        found, content = Format(header["name"], header["version"]), header["content"]
    except (
        FileNotFoundError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(f"{path} is missing, damaged, or no {format.name}.") from error
    if found != format:
        raise ValueError(
            f"{path} is a {found.name} of format {found.version}, and this jaxsde reads a "
            f"{format.name} of format {format.version}."
        )
    return content

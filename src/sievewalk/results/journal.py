"""The file behind `checkpoint=`: a signature, then records that are only ever appended.

A record is the lengths of its two parts, a JSON tree, the raw arrays that the tree refers to, and a CRC-32 of
all that. The first record that is cut short or damaged ends the file, so a crash leaves all before it whole.
The first record is the header, and a run that ends adds a conclusion. Nothing is pickled.
"""

import dataclasses
import json
import math
import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.results.atomic import FilePath
from sievewalk.results.diagnostics import Verdict
from sievewalk.results.entries import Array
from sievewalk.results.fit import Fit

FORMAT_VERSION = 1
SIGNATURE = b"sievewalk checkpoint\n"
CONCLUSION = "conclusion"  # the key that marks one
Record = dict[str, Any]
_NUMBER, _LENGTHS = struct.Struct("<I"), struct.Struct("<QQ")
_ARRAY = "an array"  # the key that marks one in a tree
_LEAST_UNCOPIED_BYTES = 2**16


def encode(record: Record, *, is_header: bool = False) -> Iterator[bytes | memoryview]:
    """The pieces to write. The record may hold arrays of numbers anywhere."""
    arrays: list[Array] = []

    def set_aside(value: Array | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)
        return {_ARRAY: [value.dtype.str, value.shape]}

    text = json.dumps(record, default=set_aside).encode()
    start = _LENGTHS.pack(len(text), sum(each.nbytes for each in arrays)) + text
    checksum, waiting = zlib.crc32(start), [SIGNATURE + _NUMBER.pack(FORMAT_VERSION)] * is_header + [start]
    for array in arrays:
        # Draws lie in one piece for each chain, and copying them would cost as much as writing them.
        for part in array if array.ndim > 1 and array[:1].nbytes >= _LEAST_UNCOPIED_BYTES else [array]:
            flat = np.ravel(part)
            checksum = zlib.crc32(flat.data, checksum)
            if flat.nbytes < _LEAST_UNCOPIED_BYTES:
                waiting.append(flat.tobytes())
            else:
                yield from (b"".join(waiting), flat.data.cast("B"))
                waiting = []
    yield b"".join([*waiting, _NUMBER.pack(checksum)])


def read_header(stream: BinaryIO, path: FilePath) -> Record:
    start = stream.read(len(SIGNATURE) + _NUMBER.size)
    if not SIGNATURE.startswith(start[: len(SIGNATURE)]):
        raise ModelError(f"{path} is not a checkpoint, and has been left as it is. Give another path.")
    whole = len(start) == len(SIGNATURE) + _NUMBER.size
    if whole and (found := _NUMBER.unpack_from(start, len(SIGNATURE))[0]) > FORMAT_VERSION:
        raise ModelError(
            f"The checkpoint {path} is in format {found}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade sievewalk."
        )
    if (header := read_record(stream)) is None:
        raise ModelError(
            f"The checkpoint {path} is truncated or damaged. Copy it again, or delete it to start afresh."
        )
    return header


def read_record(stream: BinaryIO) -> Record | None:
    """The next record. If there is no whole one, the stream stays where it was."""
    place, lengths = stream.tell(), stream.read(_LENGTHS.size)
    if len(lengths) == _LENGTHS.size:
        text_size, data_size = _LENGTHS.unpack(lengths)
        if text_size + data_size + _NUMBER.size <= os.fstat(stream.fileno()).st_size - stream.tell():
            text, data = stream.read(text_size), np.fromfile(stream, np.uint8, data_size)
            if stream.read(_NUMBER.size) == _NUMBER.pack(zlib.crc32(data.data, zlib.crc32(lengths + text))):
                return _decode(text, data)
    stream.seek(place)
    return None


def _decode(text: bytes, data: Array) -> Record:
    def restore(tree: Record) -> Any:
        nonlocal data
        if not isinstance(tree.get(_ARRAY), list):
            return tree
        dtype, shape = np.dtype(tree[_ARRAY][0]), tree[_ARRAY][1]
        own, data = np.split(data, [dtype.itemsize * math.prod(shape)])
        return np.require(own.view(dtype).reshape(shape), requirements="A")

    record: Record = json.loads(text, object_hook=restore)
    return record


def conclusion(fit: Fit) -> Record:
    described = {"plan": fit.plan, "acceptance": fit.acceptance, "details": fit.details}
    return {CONCLUSION: described | {"verdict": dataclasses.asdict(fit.verdict)}}


def read_draws(stream: BinaryIO, path: FilePath) -> Fit:
    """The draws that had been kept, thinned as the latest were. This needs neither the model nor a replay."""
    header, stretches, ending = read_header(stream, path), [], None
    while (record := read_record(stream)) is not None:
        ending = record.get(CONCLUSION)
        if record.get("kept"):
            stretches.append({name: record[name] for name in ("first_sweep", "sweeps", "thin", "rows")})
        elif "kept" in record:  # the run went back to its warm-up
            stretches = []
    if unread := os.fstat(stream.fileno()).st_size - stream.tell():
        warnings.warn(
            f"The last {unread:,} bytes of the checkpoint {path} are cut short, damaged or still being written, "
            "and are left out. The call that wrote it draws them again.",
            RuntimeWarning,
            stacklevel=3,
        )
    if not any(each["rows"] for each in stretches):
        raise ModelError(
            f"The checkpoint {path} has no draws yet, as its run was still warming up. "
            "Call sample again with it to go on."
        )
    warmup, thin = stretches[0]["first_sweep"], stretches[-1]["thin"]
    parts: dict[str, list[Array]] = {}
    for stretch in stretches:
        for name, rows in stretch["rows"].items():
            last = stretch["first_sweep"] + stretch["sweeps"] - warmup
            first, stride = last // stretch["thin"] - rows.shape[1], thin // stretch["thin"]
            parts.setdefault(name, []).append(rows[:, (-first - 1) % stride :: stride])
    draws = {name: np.concatenate(each, axis=1) for name, each in parts.items()}
    named: dict[str, Any] = {key: header.get(key) for key in ("labels", "axes", "circles")}
    if ending is None:
        details = {"seed": header["seed_in_words"], "warmup": warmup, "thin": thin}
        return Fit(draws, **named, details=details)
    return Fit(draws, **named, **ending | {"verdict": Verdict(**ending["verdict"])})

"""A fit as a netCDF file in ArviZ's layout. Nothing is pickled, so opening a file runs no code.

The draws are the `posterior` group. The root has two attributes: the format's version, and the rest of
the fit as JSON, which unlike netCDF can hold any name and a seed of any size.
"""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from sievewalk.errors import ModelError
from sievewalk.results import convert
from sievewalk.results.atomic import FilePath, replacing
from sievewalk.results.entries import Draws, Labels

FORMAT_VERSION = 1
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class _Unfailing(io.RawIOBase):
    """A file that goes on in memory once a write fails, since HDF5 would then crash the process."""

    def __init__(self, file: io.FileIO) -> None:
        self._file: io.FileIO | io.BytesIO = file
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer) or 0

    def write(self, buffer: Any) -> int:
        rest = whole = memoryview(buffer).cast("B")
        while rest:
            with self._moving_to_memory():
                rest = rest[self._file.write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._moving_to_memory():
            self._file.truncate(size)
        return size or self.tell()

    @contextmanager
    def _moving_to_memory(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error, place = error, self.tell()
            self.seek(0)
            self._file = io.BytesIO(self._file.read())
            self.seek(place)


def write(path: FilePath, draws: Draws, labels: Labels, description: Mapping[str, Any]) -> None:
    import h5netcdf  # type: ignore[import-untyped]
    from xarray.backends import H5NetCDFStore

    posterior = convert.to_dataset(draws, labels, description.get("axes", {}))
    record = {"variables": dict(zip(draws, posterior, strict=True)), "labels": labels, **description}
    attributes = {"sievewalk_format": FORMAT_VERSION, "sievewalk_fit": json.dumps(record, default=_plain)}
    # With checksums, damaged draws raise an error instead of loading as other numbers.
    encoding = {name: {"fletcher32": True} for name, values in posterior.items() if values.size}
    with replacing(path) as draft, draft.open("rb+", buffering=0) as file:
        stream = _Unfailing(file)
        with h5netcdf.File(stream, "w") as root:  # `to_netcdf` takes such a stream only in the newest xarray
            root.attrs.update(attributes)
            store = H5NetCDFStore(root, group="posterior", mode="w")
            posterior.dump_to_store(store, encoding=encoding)
        if stream.error:
            raise stream.error


def read(stream: BinaryIO, path: FilePath) -> tuple[Draws, dict[str, Any]]:
    """The draws, and the description with its labels."""
    import h5py
    import xarray as xr

    attributes = {}
    if HDF5_SIGNATURE.startswith(stream.read(len(HDF5_SIGNATURE))):
        with h5py.File(stream, "r") as file:
            attributes = {name: file.attrs[name] for name in file.attrs if name.startswith("sievewalk_")}
    if "sievewalk_format" not in attributes:
        raise ModelError(f"{path} is not a saved fit. Give a file that was written by fit.save().")
    if (found := attributes["sievewalk_format"].item()) > FORMAT_VERSION:
        raise ModelError(
            f"{path} is in format {found}, which is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade sievewalk."
        )
    record = json.loads(attributes["sievewalk_fit"])
    stream.seek(0)
    with xr.open_dataset(stream, group="posterior", engine="h5netcdf") as posterior:
        draws = {name: posterior[stored].to_numpy() for name, stored in record["variables"].items()}
    return draws, record


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, as JSON can hold them."""
    if not hasattr(value, "tolist"):
        raise ModelError(f"Cannot save {value!r}. Keep only text and numbers in fit.details.")
    return value.tolist()

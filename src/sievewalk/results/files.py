"""A fit as a netCDF file in ArviZ's layout. Nothing is pickled, so opening a file runs no code.

The draws are the `posterior` group. The root has two attributes: the format's version, and the rest of
the fit as JSON, which unlike netCDF can hold any name and a seed of any size.
"""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from sievewalk.errors import ModelError
from sievewalk.results import journal
from sievewalk.results.atomic import FilePath, replacing
from sievewalk.results.diagnostics import Verdict
from sievewalk.results.fit import Fit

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


def save(fit: Fit, path: FilePath) -> None:
    import h5netcdf  # type: ignore[import-untyped]
    from xarray.backends import H5NetCDFStore

    posterior = fit.to_arviz()["posterior"].to_dataset()
    record = {
        "variables": dict(zip(fit.draws, posterior, strict=True)),
        "labels": fit.labels,
        "plan": fit.plan,
        "acceptance": fit.acceptance,
        "log_evidence": fit.log_evidence,
        "independent": fit.independent,
        "details": fit.details,
        "priors": fit.priors,
        "recipe": fit.recipe,
        "verdict": asdict(fit.verdict),
    }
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


def load(path: FilePath, predictive: type[Fit] = Fit) -> Fit:
    """Read a saved fit or a checkpoint. `predictive` is the class for a fit that has a recipe."""
    try:
        with Path(path).expanduser().open("rb") as stream:
            is_checkpoint = stream.peek().startswith(journal.SIGNATURE)
            return journal.read_draws(stream, path) if is_checkpoint else _read(stream, path, predictive)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise ModelError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is truncated or damaged. Copy it again, or save the fit anew.") from error


def _read(stream: BinaryIO, path: FilePath, predictive: type[Fit]) -> Fit:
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
    return (predictive if record.get("recipe") else Fit)(
        draws,
        labels=record["labels"],
        plan=record["plan"],
        acceptance=record["acceptance"],
        log_evidence=record["log_evidence"] and tuple(record["log_evidence"]),
        independent=record["independent"],
        details=record["details"],
        priors=record.get("priors"),
        recipe=record.get("recipe"),
        verdict=Verdict(**record["verdict"]),
    )


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, as JSON can hold them."""
    if not hasattr(value, "tolist"):
        raise ModelError(f"Cannot save {value!r}. Keep only text and numbers in fit.details.")
    return value.tolist()

"""Opens a saved fit or a checkpoint as a `Fit`."""

from pathlib import Path
from typing import BinaryIO

from sievewalk.errors import ModelError
from sievewalk.results import journal, netcdf
from sievewalk.results.atomic import FilePath
from sievewalk.results.diagnostics import Verdict
from sievewalk.results.fit import Fit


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
    draws, record = netcdf.read(stream, path)
    return (predictive if record.get("recipe") else Fit)(
        draws,
        labels=record["labels"],
        axes=record.get("axes"),
        circles=record.get("circles"),
        plan=record["plan"],
        acceptance=record["acceptance"],
        log_evidence=record["log_evidence"] and tuple(record["log_evidence"]),
        independent=record["independent"],
        details=record["details"],
        priors=record.get("priors"),
        recipe=record.get("recipe"),
        verdict=Verdict(**record["verdict"]),
    )

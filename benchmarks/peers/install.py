"""Installs the peers apart from the project. Whatever fails here shows in the table as missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# Without the bound on Numba, the resolver can pick one that breaks nutpie.
PYTHON_PACKAGES = ["scipy", "emcee", "blackjax", "numpyro", "pymc", "nutpie", "arviz", "numba>=0.63.1"]
DEBIAN_PACKAGES = ["r-base-core", "r-cran-bayesm", "r-cran-rjags", "jags", "libopenblas0"]
R_LIBRARIES = {"bayesm": "bayesm", "jags": "rjags"}


def output(*command: object) -> str | None:
    """What the command prints, or None if it fails."""
    try:
        return subprocess.run(
            list(map(str, command)), capture_output=True, text=True, check=True
        ).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return None


def python_peers(venv: Path) -> Path:
    python, done = venv / "bin" / "python", venv / "installed.txt"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    if not done.exists() or done.read_text().split() != PYTHON_PACKAGES:
        if subprocess.run([python, "-m", "pip", "install", "--quiet", *PYTHON_PACKAGES]).returncode == 0:
            done.write_text("\n".join(PYTHON_PACKAGES))
        elif version("arviz", python) is None:
            raise SystemExit(f"pip failed, and nothing can be judged without ArviZ in {venv}.")
    return python


def r_peers() -> None:
    commands = [
        ["apt-get", "update"],
        ["apt-get", "install", "-y", "--no-install-recommends", *DEBIAN_PACKAGES],
    ]
    if shutil.which("apt-get") and os.geteuid() == 0:
        for command in commands:
            subprocess.run(command, stdout=sys.stderr, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
    else:
        print(f"For bayesm and JAGS on Debian, run: sudo {' '.join(commands[1])}", file=sys.stderr)


def version(name: str, python: Path | str) -> str | None:
    if name in R_LIBRARIES:
        return output("Rscript", "-e", f"cat(format(packageVersion('{R_LIBRARIES[name]}')))")
    return output(python, "-c", f"from importlib.metadata import version; print(version('{name}'))")

"""Runs the project's commands in a virtual environment, which it sets up on first use.

    python run.py demo     a million double-well paths, beside the exact values
    python run.py test     the tests; add `-m long` for the long ones
    python run.py check    ruff, mypy and the layer check
    python run.py bench    timings beside the peers

Further arguments are passed on. The environment is in .venv, or where JAXSDE_VENV says.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / os.environ.get("JAXSDE_VENV", ".venv")
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# For each command, what it needs installed and the programs that it runs.
COMMANDS = {
    "demo": (".", ["python examples/double_well.py"]),
    "test": (".[dev]", ["python -m pytest -n auto --maxprocesses 4"]),
    "check": (".[dev]", ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
    "bench": (".[bench]", ["python -m benchmarks"]),
}


def call(program: str, *arguments: str) -> None:
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(requirement: str) -> None:
    wanted = f"{requirement} {ROOT}".encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = ENVIRONMENT / f"installed-{hashlib.sha256(wanted).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing into {ENVIRONMENT}. This happens once.", flush=True)
        if not any(PROGRAMS.glob("pip*")):
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        call("python", "-m", "pip", "install", "--quiet", "--editable", requirement)
        stamp.touch()


def main() -> None:
    if sys.version_info < (3, 15):
        sys.exit("jaxsde needs Python 3.15 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    requirement, lines = COMMANDS[sys.argv[1]]
    install(requirement)
    for line in lines:
        call(*line.split(), *sys.argv[2:])


if __name__ == "__main__":
    main()

"""The options and the verdicts that the benchmarks share."""

import argparse
import operator
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.harness.run import Starter
from benchmarks.harness.weir import Weir

BASELINE = "Baseline"

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_COMPILE = """import batch, compileall, stream_service, transform_core
for package in (batch, stream_service, transform_core): compileall.compile_dir(package.__path__[0], quiet=1)
print(stream_service.__path__[0])"""


def some_of(names: Sequence[str], default: Sequence[str] = ()) -> dict:
    """For an option that takes a list with commas."""

    def chosen(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in names]:
            raise argparse.ArgumentTypeError(f"nothing is called {unknown[0]!r}; choose from {', '.join(names)}")
        return list(dict.fromkeys(text.split(",")))

    unless = f"; by default {','.join(default)}" if default else ""
    return {"type": chosen, "default": list(default or names), "help": f"some of {','.join(names)}{unless}"}


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError("must be over 0")
        return value

    return number


def options(description: str, runs: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", **some_of(runs))
    return parser


def add_scale(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scale", type=positive(float), default=1, help="multiplies the number of records; targets are for 1"
    )


def add_engines(parser: argparse.ArgumentParser, peers: Sequence[str] = (), default: Sequence[str] = ()) -> None:
    parser.add_argument("--engines", **some_of(["Weir", *peers, BASELINE], ["Weir", *default]))
    parser.add_argument(
        "--baseline", type=Path, metavar="PYTHON", help=f"an interpreter with another Weir, to run also, as {BASELINE}"
    )


def chosen_engines(given: argparse.Namespace, peers: Mapping[str, Starter] | None = None) -> dict[str, Starter]:
    """By name, each ready to start."""
    known, names = {"Weir": Weir(), **(peers or {})}, given.engines
    if given.baseline:
        # Resolving the link would lead out of its virtual environment.
        known[BASELINE], names = Weir(str(given.baseline.absolute())), [*names, BASELINE]
    elif BASELINE in names:
        sys.exit(f"The engine {BASELINE} needs --baseline PYTHON.")
    engines = {name: known[name] for name in names}
    prepare({name: engine for name, engine in engines.items() if isinstance(engine, Weir)})
    return engines


def prepare(weirs: Mapping[str, Weir]) -> None:
    """Compiles each Weir as an install would, and says what this runs on."""
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
    for name, weir in weirs.items():
        try:
            place = subprocess.check_output([weir.python, "-P", "-c", _COMPILE], text=True)
        except (OSError, subprocess.CalledProcessError):
            sys.exit(f"{weir.python} is not an interpreter that has Weir installed.")
        print(f"{name} is {place.strip()}", flush=True)


def judge(label: str, value: float, bound: str, target: float, unit: str = "x") -> None:
    verdict = "met" if _BOUNDS[bound](value, target) else "MISSED"
    shown = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    print(f"{label}: {shown}{unit} (target {bound} {target:,.4g}{unit}: {verdict})", flush=True)

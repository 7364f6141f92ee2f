"""`python -m benchmarks [WORD ...]`: race the workloads whose names hold any of the words."""

import argparse
import importlib
from pathlib import Path

import jax

from benchmarks import report
from benchmarks.harness import Workload, measure

# The others here (growth, scale, logs and the reproductions) are commands of their own.
MODULES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "\nWORKLOADS" in path.read_text()
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="for our side")
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each row")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    arguments = parser.parse_args()
    jax.config.update("jax_default_device", arguments.device)
    workloads: list[Workload] = [
        workload
        for module in MODULES
        for workload in importlib.import_module(f"benchmarks.{module}").WORKLOADS
    ]
    chosen = [w for w in workloads if any(word in w.name for word in arguments.words or [""])]
    if not chosen:
        parser.error(f"no workload matches. They are: {'; '.join(w.name for w in workloads)}")
    print(report.machine(), report.HEADER, sep="\n\n", flush=True)
    rows = []
    for workload in chosen:
        rows.append((workload, measure(workload, arguments.seconds)))
        print(report.line(*rows[-1]), flush=True)
    report.save(rows, arguments.out)
    print(f"\nThe table and its figure are in {arguments.out}")


if __name__ == "__main__":
    main()

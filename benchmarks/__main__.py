"""`python -m benchmarks [WORD ...]`: run the workloads whose names hold any of the words."""

import importlib
import sys
from pathlib import Path

from benchmarks.harness import Workload, measure

# Every module here that has a `WORKLOADS` list is part of the table.
MODULES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "\nWORKLOADS" in path.read_text()
)


def main() -> None:
    workloads: list[Workload] = [
        workload
        for module in MODULES
        for workload in importlib.import_module(f"benchmarks.{module}").WORKLOADS
    ]
    for workload in workloads:
        if len(sys.argv) == 1 or any(word in workload.name for word in sys.argv[1:]):
            timing = measure(workload)
            print(workload.name, workload.peer, timing, f"{timing.ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()

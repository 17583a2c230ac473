"""Time the product beside its baselines, with peak memory. Run it on an idle machine.

    python scripts/benchmark.py [ROW ...] [--data FOLDER] [--device cuda] [--compile]

Rows that need the public data are skipped without --data. All others use generated data and no network.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.benchmarks import commands, copies, inputs, servers, steps, training
from scripts.benchmarks.measure import Options, Row, in_own_process, run_row

GENERATED: dict[str, Row] = {
    "hiervit-step": steps.hiervit_step,
    "dcmm-step": steps.dcmm_step,
    "throughput": steps.throughput,
    "scale": training.scale,
}
ON_PUBLIC_DATA: dict[str, Row] = {
    "fold": training.fold,
    "second-run": training.second_run,
    "explanation": commands.explanation,
    "grouping": inputs.grouping,
    "crops": inputs.crops,
    "mammogram": inputs.mammogram,
    "copies": copies.copies,
    "cohort-commands": commands.cohorts,
    "case-commands": commands.single_cases,
    "servers": servers.servers,
}


def main() -> None:
    rows = GENERATED | ON_PUBLIC_DATA
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; all by default")
    parser.add_argument("--data", type=Path, help="holds lidc-nodules, LIDC-IDRI, chest_xray and dicom-samples")
    parser.add_argument("--run", type=Path, help="where the row fold writes its run, and the row explanation reads it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="compile our training steps")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        data, run = (path and path.resolve() for path in (arguments.data, arguments.run))
        options = Options(
            data or Path(), run or Path(scratch, "fold"), Path(scratch), arguments.device, arguments.compile
        )
        for name in arguments.rows or rows:
            print(f"\n{name}" + (": skipped without --data" if name in ON_PUBLIC_DATA and not data else ""), flush=True)
            if data or name in GENERATED:
                in_own_process(run_row, rows[name], options)


if __name__ == "__main__":
    main()

"""Time and peak memory of `impute` and `sessionise` as their generated inputs grow tenfold."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Run, header, krimp_spark, row

from krimp_spark.demo import site

COLUMNS, VALUES, CLASSES = 17, 5, 20
ROWS_PER_FILE = 250_000


def write_table(folder: Path, n_rows: int) -> None:
    """Each row takes 70% of its values from one of some hidden classes. On average one is missing."""
    random = np.random.default_rng(0)
    classes = random.integers(VALUES, size=(CLASSES, COLUMNS))
    labels = pa.array([f"v{value}" for value in range(VALUES)])
    folder.mkdir()
    for first in range(0, n_rows, ROWS_PER_FILE):
        shape = min(ROWS_PER_FILE, n_rows - first), COLUMNS
        typical = classes[random.integers(CLASSES, size=shape[0])]
        values = np.where(random.random(shape) < 0.7, typical, random.integers(VALUES, size=shape))
        hidden = random.random(shape) < 1 / COLUMNS
        cells = {f"c{at}": labels.take(pa.array(values[:, at], mask=hidden[:, at])) for at in range(COLUMNS)}
        pq.write_table(pa.table({"row_id": first + np.arange(shape[0]), **cells}), folder / f"{first}.parquet")


def report(job: str, size: int, run: Run) -> None:
    seconds = run.manifest["seconds"]
    slowest = sorted(seconds.keys() - {"total"}, key=seconds.get, reverse=True)[:4]
    stages = ", ".join(f"{name} {seconds[name]:.0f}" for name in slowest)
    row(job, f"{size:,}", f"{seconds['total']:.0f}", stages, f"{run.driver_megabytes:.0f}", f"{run.all_megabytes:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="the smaller size, in rows and in log lines")
    parser.add_argument("--tables-only", action="store_true")
    options = parser.parse_args()
    header("Job", "Rows or lines", "Seconds", "Slowest stages", "Driver's Python, MB", "All processes, MB")
    for size in (options.rows, 10 * options.rows):
        with tempfile.TemporaryDirectory() as scratch:
            table, log, output = (Path(scratch, name) for name in ("table", "access.log", "out"))
            if not options.tables_only:
                with log.open("w") as file:
                    file.writelines(site.logged(site.visits(size * 10 // 44)))  # a visit logs about 4.4 lines
                run = krimp_spark("sessionise", log, output=output)
                report("sessionise", run.manifest["counts"]["lines"], run)

            write_table(table, size)
            run = krimp_spark("impute", table, output=output)
            completed = pq.read_table(output / "data")
            assert len(completed) == size
            assert not any(cells.null_count for cells in completed.columns)
            report("impute", size, run)

"""`mcmc` beside R's norm on 7 normal columns with 20% missing, and at ten times the rows."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import header, krimp_spark, row

ROWS_PER_FILE = 500_000
NORM = """
suppressMessages(library(norm))
x <- matrix(readBin(commandArgs(TRUE)[1], "double", 1e9), ncol = 7, byrow = TRUE)
x[is.nan(x)] <- NA
took <- system.time({
  prepared <- prelim.norm(x)
  rngseed(1)
  theta <- da.norm(prepared, em.norm(prepared, showits = FALSE), steps = 100)
  for (imputation in 1:5) {
    theta <- da.norm(prepared, theta, steps = 100)
    filled <- imp.norm(prepared, theta, x)
  }
})
cat(took[["elapsed"]], took[["user.self"]])
"""


def write_table(folder: Path, n_rows: int) -> None:
    random, lags = np.random.default_rng(0), np.abs(np.subtract.outer(range(7), range(7)))
    folder.mkdir()
    for first in range(0, n_rows, ROWS_PER_FILE):
        values = random.multivariate_normal(np.zeros(7), 0.7**lags, min(ROWS_PER_FILE, n_rows - first))
        cells = {f"x{at}": pa.array(own, mask=random.random(len(own)) < 0.2) for at, own in enumerate(values.T)}
        pq.write_table(pa.table({"row_id": first + np.arange(len(values)), **cells}), folder / f"{first}.parquet")


def time_norm(rscript: str, table: Path, scratch: Path) -> list[float]:
    """Wall and user seconds, from data in memory to data in memory."""
    np.ascontiguousarray(pq.read_table(table).drop_columns("row_id").to_pandas()).tofile(scratch / "values")
    return [float(word) for word in subprocess.check_output([rscript, "-e", NORM, scratch / "values"]).split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript that has the package norm; without it, only mcmc is timed")
    parser.add_argument("--rows", type=int, nargs="+", default=[4_000, 1_000_000, 10_000_000])
    options = parser.parse_args()
    header("Rows", "Seconds", "Stages", "Driver's Python, MB", "norm, wall seconds", "norm, user seconds", "Ratio")
    for n_rows in options.rows:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            write_table(scratch / "table", n_rows)
            run = krimp_spark("mcmc", scratch / "table", output=scratch / "out")
            seconds = run.manifest["seconds"]
            total = seconds.pop("total")
            peer = ["-"] * 3
            if options.rscript and n_rows <= 1_000_000:
                wall, user = time_norm(options.rscript, scratch / "table", scratch)
                peer = [f"{wall:.1f}", f"{user:.1f}", f"{wall / total:.2f}"]
            stages = ", ".join(f"{stage} {took:.1f}" for stage, took in seconds.items() if took > total / 30)
            row(f"{n_rows:,}", f"{total:.1f}", stages, f"{run.driver_megabytes:.0f}", *peer)

"""`evaluate` beside an independent scoring script, on the same completions."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import arguments, header, krimp_spark, row

SCORES = ("accuracy", "delta", "support_error")

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("scorer", type=Path, help="the scoring script that docs/benchmarks.md describes")
    options = parser.parse_args()
    header("Table", *(f"{name}: scorer / evaluate" for name in SCORES))
    with tempfile.TemporaryDirectory() as scratch:
        holes, filled, scored, config = (Path(scratch, name) for name in ("holes.csv", "filled", "scored", "a.toml"))
        for name, percent in {"mushroom": 1.2, "pendigits": 0.9, "tictactoe": 0.1}.items():
            truth = options.data / f"tables/{name}.csv"
            subprocess.check_call([sys.executable, options.scorer, "hide", truth, holes])
            krimp_spark("impute", holes, output=filled)
            scoring = [sys.executable, options.scorer, "score", truth, holes, filled / "data", "--epsilon", "0.1"]
            theirs = json.loads(subprocess.check_output([*scoring, "--support", str(percent)]))

            n_rows = len(truth.read_text().splitlines()) - 1
            config.write_text(f"[evaluate]\nepsilon = 0.1\nmin_support = {max(1, round(percent * n_rows / 100))}")
            given = "--holes", holes, "--completed", filled, "--config", config
            ours = krimp_spark("evaluate", truth, *given, output=scored).manifest["metrics"]["scores"]["given"]
            row(name, *(f"{theirs[score]} / {ours[score]:.4f}" for score in SCORES))

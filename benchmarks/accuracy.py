"""`impute` on the paper's eight tables, with holes made and scored by an independent script."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import arguments, header, krimp_spark, row

# KM's accuracy and delta under MCAR, from table 3 of Vreeken and Siebes (2008).
PAPER = {
    "alarm": (82.5, 3.0),
    "chess_krvk": (33.7, 3.6),
    "led7": (79.2, 1.2),
    "letrecog": (61.9, 4.8),
    "mushroom": (74.2, 4.1),
    "pendigits": (67.2, 3.8),
    "tictactoe": (46.4, 2.7),
    "wine": (54.6, 4.9),
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("scorer", type=Path, help="the scoring script that docs/benchmarks.md describes")
    parser.add_argument("--method", default="km")
    options = parser.parse_args()
    header("Table", "Accuracy", "Paper's", "Delta", "Paper's", "Support error", "Support", "Iterations", "Seconds")
    with tempfile.TemporaryDirectory() as scratch:
        holes, output = Path(scratch, "holes.csv"), Path(scratch, "out")
        for name, (accuracy, delta) in PAPER.items():
            truth = options.data / f"tables/{name}.csv"
            subprocess.check_call([sys.executable, options.scorer, "hide", truth, holes])
            manifest = krimp_spark("impute", holes, "--method", options.method, output=output).manifest
            scoring = [sys.executable, options.scorer, "score", truth, holes, output / "data"]
            score, metrics = json.loads(subprocess.check_output(scoring)), manifest["metrics"]
            row(
                name,
                *(f"{figure:.1f}" for figure in (score["accuracy"], accuracy, score["delta"], delta)),
                f"{score['support_error']:.3f}",
                metrics["min_support"],
                len(metrics["km_bits"]),
                f"{manifest['seconds']['total']:.0f}",
            )

"""Whether imputing gains from a refined code table."""

import numpy as np
import pandas as pd
from harness import arguments, header, row
from paper_tables import SUPPORTS
from scipy.stats import gmean

import krimp_spark

METHODS = "weighted", "km"

if __name__ == "__main__":
    data, scores = arguments(__doc__).parse_args().data, []
    for name in SUPPORTS:
        table = pd.read_csv(data / f"tables/{name}.csv", dtype=str, keep_default_na=False)
        for refine in (False, True):
            settings = {
                "krimp": {"refine": refine, "candidate_budget": 20_000},
                "impute": {"as_published": not refine},
                "evaluate": {"repeats": 1, "rows": 2000},
            }
            scores.append(krimp_spark.evaluate(table, METHODS, settings=settings).assign(refine=refine))
    header("Method", "Refined", "Mean accuracy", "Support error, geometric mean", "Seconds in all")
    for (method, refine), own in pd.concat(scores).groupby(["method", "refine"]):
        figures = f"{np.mean(own.accuracy):.1f}", f"{gmean(own.support_error):.4f}", f"{own.seconds.sum():.0f}"
        row(f"`{method}`", "yes" if refine else "no", *figures)

"""`python -m krimp_spark.demo.warm_up` compiles the kernels into the package, for an environment or an image.

Executors with a processor of the same kind then load them, which saves each a few minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from krimp_spark.demo import site
from krimp_spark.kernels.cache import SHIPPED

_ROWS = 250_000  # enough for the steps that only a sampled table takes


def warm_up(work: Path) -> None:
    """Run each kind of job once, with an empty cache, and keep what was compiled."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(9, size=(_ROWS, 8)), columns=list("abcdefgh"))
    table = table.assign(x=random.random(_ROWS), y=random.lognormal(size=_ROWS), kind=random.choice(["u", "v"], _ROWS))
    table = table.assign(total=table.x + table.y, group=table.a.mod(2).map({0: "even", 1: "odd"}))  # for the relations
    table.mask(random.random(table.shape) < 0.05).to_csv(work / "table.csv", index=False)
    jobs = ["impute"], ["impute", "--method", "km"], ["mcmc"], ["mine", "--min-support", "1%"]
    (work / "site.log").write_text("".join(site.logged(site.visits(6000))))  # it has lines without agents
    programs = [
        ["krimp_spark.demo", work],
        ["krimp_spark", "run", work / "site.log", "--output", work / "out"],
        *(["krimp_spark", *job, work / "table.csv", "--output", work / "out"] for job in jobs),
    ]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(work / "cache")}
    for program in programs:
        subprocess.run(
            [sys.executable, "-m", *map(str, program)], env=environment, stdout=subprocess.DEVNULL, check=True
        )
    shutil.copytree(work / "cache/krimp-spark", SHIPPED, dirs_exist_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch))

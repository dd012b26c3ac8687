"""Tables 2, 3 and 4 of Vreeken and Siebes (2008), beside the published figures."""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from grids import read_truth
from harness import arguments, header, row

from krimp_spark.evaluation.methods import METHODS
from krimp_spark.evaluation.pipeline import FOLDS, Experiment
from krimp_spark.itemsets.closed import closed_sets_within
from krimp_spark.settings.schema import Settings

MOST_CANDIDATES = 320_000  # beyond this, the paper's support is raised
SUPPORTS = {
    "alarm": 50,
    "chess_krvk": 0.7,
    "led7": 0.03,
    "letrecog": 1.2,
    "mushroom": 1.2,
    "pendigits": 0.9,
    "tictactoe": 0.1,
    "wine": 0.6,
}


class Published(NamedTuple):
    protocol: str
    cases: list[tuple[str, str]]  # mechanism and method
    figures: dict[str, tuple[float, ...]]  # epsilon, and then each case's delta and accuracy


TABLES = {
    2: Published(
        "folds",
        [("mcar", "mode"), *product(["mcar", "mar"], ["sc", "kc"])],
        {
            "alarm": (0.1, 39.1, 79.9, 4.2, 84.0, 5.5, 80.0, 6.9, 85.1, 5.6, 81.2),
            "chess_krvk": (0.4, 50.2, 23.0, 1.1, 28.3, 0.5, 25.4, 1.4, 28.2, 0.3, 25.8),
            "led7": (0.2, 43.0, 61.2, 3.1, 85.9, 2.8, 80.8, 3.5, 87.3, 3.0, 82.2),
            "letrecog": (0.1, 26.0, 57.6, 0.2, 70.1, 0.0, 67.1, 0.4, 71.4, 0.0, 68.6),
            "mushroom": (0.5, 30.3, 57.6, 0.0, 76.9, 0.0, 74.7, 0.3, 77.1, 0.5, 76.3),
            "pendigits": (0.04, 82.1, 35.7, 5.3, 70.0, 5.4, 67.3, 6.5, 68.7, 6.6, 65.6),
            "tictactoe": (0.5, 10.0, 45.2, 0.0, 84.9, 0.0, 82.8, 0.0, 84.8, 0.0, 82.3),
            "wine": (1.1, 6.0, 43.5, 3.0, 53.0, 3.0, 51.9, 3.0, 53.0, 3.0, 49.7),
        },
    ),
    3: Published(
        "incomplete",
        list(product(["mcar", "mar"], ["sc", "km"])),
        {
            "alarm": (0.7, 16.4, 84.0, 3.0, 82.5, 17.3, 85.7, 5.4, 83.6),
            "chess_krvk": (0.1, 15.8, 35.4, 3.6, 33.7, 18.8, 32.7, 4.2, 28.2),
            "led7": (1.0, 32.7, 72.7, 1.2, 79.2, 17.2, 82.8, 1.2, 81.1),
            "letrecog": (0.8, 16.4, 64.2, 4.8, 61.9, 14.2, 67.1, 5.9, 65.3),
            "mushroom": (0.5, 4.4, 76.3, 4.1, 74.2, 4.1, 74.5, 0.3, 70.9),
            "pendigits": (0.1, 8.8, 66.6, 3.8, 67.2, 11.8, 64.6, 5.3, 65.7),
            "tictactoe": (0.5, 3.6, 50.5, 2.7, 46.4, 5.2, 47.6, 3.7, 42.3),
            "wine": (1.1, 5.3, 55.2, 4.9, 54.6, 6.9, 50.3, 5.1, 48.8),
        },
    ),
    4: Published(
        "incomplete",
        list(product(["mcar", "mar"], ["km", "sem"])),
        {
            "alarm": (0.5, 6.7, 82.5, 15.2, 80.9, 8.0, 83.6, 37.8, 82.5),
            "chess_krvk": (0.1, 4.1, 33.7, 24.5, 23.5, 4.2, 28.2, 33.2, 22.7),
            "led7": (0.5, 0.9, 79.2, 2.6, 76.1, 0.8, 81.1, 2.3, 79.1),
            "tictactoe": (1.0, 0.2, 46.4, 3.1, 36.3, 0.4, 42.3, 3.9, 41.4),
            "wine": (1.6, 4.9, 54.6, 7.9, 46.1, 1.1, 48.8, 12.8, 27.5),
        },
    ),
}


def measure(data: Path, name: str, protocol: str, mechanism: str) -> dict[tuple, np.ndarray]:
    """For each published case: delta, delta as if only one fold of the whole table were damaged, and accuracy."""
    sample = read_truth(data / f"tables/{name}.csv")
    truth, legend = sample.grid, sample.legend
    support, anchor = max(1, round(SUPPORTS[name] * truth.size / 100)), "BP" if name == "alarm" else None
    support = closed_sets_within(legend.transactions(truth.codes).distinct(), MOST_CANDIDATES, support)[1]
    evaluate = {"protocol": protocol, "mechanism": mechanism, "anchor": anchor, "min_support": support}
    krimp = {"min_support": support, "candidate_limit": 10_000_000}  # KM's random start has millions on mushroom
    experiment = Experiment(sample, Settings(krimp=krimp, impute={"as_published": True}, evaluate=evaluate))
    tables = {number: table for number, table in TABLES.items() if table.protocol == protocol and name in table.figures}
    # The methods draw from one generator, so their order must be the same in every run.
    methods = sorted({method for table in tables.values() for own, method in table.cases if own == mechanism})

    found = defaultdict(list)
    for repeat in range(1, 1 + np.clip((2_000 if protocol == "folds" else 9_000) // truth.size, 1, 10)):
        for fold in experiment.folds(repeat):
            for method in methods:
                codes = METHODS[method].impute(fold.task).codes
                errors, accuracy = fold.scorer.support_errors(codes), fold.scorer.accuracy(codes, fold.hidden)
                for number, table in tables.items():
                    deltas = (100 * np.mean(errors > times * table.figures[name][0]) for times in (1, FOLDS))
                    found[number, name, mechanism, method].append((*deltas, accuracy))
    return {case: np.mean(figures, axis=0) for case, figures in found.items()}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tables", nargs="+", default=list(SUPPORTS), metavar="NAME")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        jobs = product(options.tables, ["folds", "incomplete"], ["mcar", "mar"])
        running = [pool.submit(measure, options.data, *job) for job in jobs]
        ours = {case: figures for job in running for case, figures in job.result().items()}

    for number, table in TABLES.items():
        print(f"\nTable {number}\n")
        header("Table", "ε", *(f"{method}, {mechanism.upper()}" for mechanism, method in table.cases))
        for name in (name for name in options.tables if name in table.figures):
            (epsilon, *published), cells = table.figures[name], []
            for case, delta, accuracy in zip(table.cases, published[::2], published[1::2], strict=True):
                own, diluted, right = ours[number, name, *case]
                deltas = f"{own:.0f}, {diluted:.1f}" if table.protocol == "folds" else f"{own:.1f}"
                cells.append(f"{right:.1f} ({accuracy}) / {deltas} ({delta})")
            row(name, epsilon, *cells)

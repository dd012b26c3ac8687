"""Stand-ins for the steps of `repair`, with which `losses.py` measures what each step adds."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import krimp_spark

from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs.repair.slots import contexts

_PATTERNS = 100


def variants(sessions: pd.DataFrame, scratch: Path) -> dict[str, dict[str, Callable]]:
    """Return, for each variant, the functions to replace."""
    by_pattern = _contexts_with_patterns(sessions, scratch)
    return {
        "As it is": {},
        "Without recovery": {"recovery.is_first_unexplained": lambda records, *_: np.zeros(len(records), bool)},
        "Without pages in the contexts": dict.fromkeys(["donors.contexts", "candidates.contexts"], _loose_contexts),
        "Without vanished sessions": {"candidates.surviving_parents": lambda *_: (np.zeros(0, int),) * 2},
        "Without calibration": {"splicing.calibrated_weights": _equal_weights},
        "Without balancing": {"splicing.balanced_choice": _drawn_choice},
        "With the code table": dict.fromkeys(["donors.contexts", "candidates.contexts"], by_pattern),
    }


def _loose_contexts(*given) -> list[np.ndarray]:
    return list(contexts(*given))[-2:]


def _equal_weights(candidates, *_) -> np.ndarray:
    return np.full(len(candidates.slots.kinds) * candidates.width, 1 / candidates.width)


def _drawn_choice(candidates, weights, _material, _views, _idle, random) -> np.ndarray:
    totals = weights.reshape(-1, candidates.width).cumsum(axis=1)[:, :-1]
    return candidates.width * np.arange(len(totals)) + np.sum(totals < random.random((len(totals), 1)), axis=1)


def _contexts_with_patterns(sessions: pd.DataFrame, scratch: Path) -> Callable:
    """Put one more context first: the code table's pattern that shares the most bits with the surviving pages."""
    sessions[["pages"]].to_parquet(scratch / "pages.parquet", index=False)
    krimp_spark("compress", scratch / "pages.parquet", output=scratch / "compressed")
    table = pd.read_parquet(scratch / "compressed/model")
    patterns = table[table["items"].map(len) > 1].nlargest(_PATTERNS, "usage")["items"]
    members = pd.crosstab(patterns.explode().to_numpy(), patterns.explode().index)
    bits = -np.log2(sessions.pages.explode().value_counts(normalize=True)[members.index].to_numpy())
    weights = pd.DataFrame(members.to_numpy() * bits[:, None], text_hashes(pa.array(members.index)))

    def with_patterns(views, slots, distances, idle) -> Iterator[np.ndarray]:
        numbers = np.cumsum(np.append(True, (np.diff(views["stream"]) != 0) | (np.diff(views["time"]) > idle))) - 1
        seen = pd.DataFrame({"session": numbers[: len(views)], "page": views["page"]}).drop_duplicates()
        shared = weights.reindex(seen.page, fill_value=0).groupby(seen.session.to_numpy()).sum().to_numpy()
        levels = list(contexts(views, slots, distances, idle))
        yield combined(levels[1], shared.argmax(axis=1).astype(np.uint64)[numbers[slots.anchors]])
        yield from levels

    return with_patterns

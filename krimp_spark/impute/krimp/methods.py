"""SC, KC and KM: figures 1 to 3 of Vreeken and Siebes, "Krimp Minimisation for Missing Data Estimation"."""

import math
from typing import NamedTuple

from krimp_spark.codetable.pipeline import Compression, compress
from krimp_spark.errors import InputError
from krimp_spark.impute.calibration import Rehearsal
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.itemsets.rows import Rows
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import log, stage
from krimp_spark.settings.schema import KrimpSettings

LEAST_COMPLETE_ROWS = 20
_PATIENCE = 2
_LEAST_GAIN = 0.001


class Fit(NamedTuple):
    completer: Completer  # gives the method's completion of the rows that it was fitted on
    compression: Compression  # the model for new rows
    sizes: list[float]  # KM's total size in each iteration


def from_complete_rows(
    blocks: Partitions[Rows], start: Completer, rehearsal: Rehearsal, settings: KrimpSettings
) -> Fit:
    """SC if `start` takes the shortest completion, and otherwise KC."""
    complete = blocks.map(lambda rows: rows.take(~start.kinds.incomplete(rows)))
    n_complete = complete.map(lambda rows: rows.size).reduce(int.__add__)
    if n_complete < LEAST_COMPLETE_ROWS:
        raise InputError(
            f"SC and KC learn from complete rows, and need at least {LEAST_COMPLETE_ROWS}; this table has "
            f"{n_complete}. Use --method km, which needs none."
        )
    compression = compress(complete, start.table.n_items, settings, quickly=True)
    return Fit(calibrated(start._replace(table=compression.table), rehearsal), compression, [])


def krimp_minimisation(
    blocks: Partitions[Rows],
    start: Completer,
    rehearsal: Rehearsal,
    settings: KrimpSettings,
    max_iterations: int,
) -> Fit:
    """Compress and redraw in turn while the total size shrinks, and keep the smallest completion.

    The random start is never a result, and its noise forces a high support. So a support from the candidate
    budget is fixed at the second iteration, and sizes are compared from there on. Krimp is greedy and its
    sizes wobble, so unlike the paper this stops only after two iterations without a gain.
    """
    completer = calibrated(start, rehearsal)
    fits: list[Fit] = []
    sizes: list[float] = []
    for iteration in range(1, max_iterations + 1):
        if fits:
            table = fits[-1].compression.table
            completer = calibrated(completer._replace(table=table, stream=iteration), rehearsal)
        with blocks.map(completer.completed).cached() as completed:
            compression = compress(completed, start.table.n_items, settings, quickly=True)
        fits.append(Fit(completer, compression, sizes))
        sizes.append(compression.table.total_bits())
        log.info(f"KM iteration {iteration}: {sizes[-1]:,.0f} bits at support {compression.min_support:,}")
        if iteration == 2:
            settings = settings.model_copy(update={"min_support": str(compression.min_support)})
        if min(sizes[-_PATIENCE:]) >= (1 - _LEAST_GAIN) * min(sizes[1:-_PATIENCE], default=math.inf):
            break
    return min(fits[1:], key=lambda fit: fit.compression.table.total_bits())


def calibrated(completer: Completer, rehearsal: Rehearsal) -> Completer:
    with stage("calibrate", "Rehearsing on rows whose set members are known" if rehearsal.rows.size else ""):
        return rehearsal.calibrated(completer)

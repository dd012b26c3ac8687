"""SC, KC and KM: figures 1 to 3 of Vreeken and Siebes, "Krimp Minimisation for Missing Data Estimation"."""

from typing import NamedTuple

from krimp_spark.codetable.krimp import Compression, compress
from krimp_spark.completion.choice import Completer
from krimp_spark.completion.rehearsal import Rehearsal
from krimp_spark.errors import InputError
from krimp_spark.itemsets.rows import Rows
from krimp_spark.partitions import Partitions
from krimp_spark.progress import log, stage
from krimp_spark.settings import KrimpSettings

LEAST_COMPLETE_ROWS = 20
_SETTLING_ITERATIONS = 2
_LEAST_GAIN = 0.001


class Fit(NamedTuple):
    completer: Completer  # gives the method's completion of the rows that it was fitted on
    compression: Compression  # the model for new rows
    sizes: list[float]  # KM's total size in each iteration


def from_complete_rows(blocks: Partitions[Rows], start: Completer, rehearsal: Rehearsal, settings: KrimpSettings) -> Fit:
    """SC if `start` takes the shortest completion, and otherwise KC."""
    complete = blocks.map(lambda rows: rows.take(~start.kinds.incomplete(rows)))
    n_complete = complete.map(lambda rows: rows.size).reduce(int.__add__)
    if n_complete < LEAST_COMPLETE_ROWS:
        raise InputError(
            f"SC and KC learn from complete rows, and need at least {LEAST_COMPLETE_ROWS}; this table has "
            f"{n_complete}. Use --method km, which needs none."
        )
    compression = compress(complete, start.table.n_items, settings, adjust=False)
    return Fit(calibrated(start._replace(table=compression.table), rehearsal), compression, [])


def krimp_minimisation(
    blocks: Partitions[Rows], start: Completer, rehearsal: Rehearsal, settings: KrimpSettings, max_iterations: int
) -> Fit:
    """Compress and redraw in turn while the total size shrinks, and keep the smallest completion.

    The random start is so noisy that it forces a high support. So a support from the candidate budget is
    chosen anew until the second iteration, and only the sizes from there on are compared.
    """
    completer, sizes = calibrated(start, rehearsal), []
    best: Fit | None = None
    for iteration in range(1, max_iterations + 1):
        with blocks.map(completer.completed).cached() as completed:
            compression = compress(completed, start.table.n_items, settings, adjust=False)
        sizes.append(compression.table.total_bits())
        log.info(f"KM iteration {iteration}: {sizes[-1]:,.0f} bits at support {compression.min_support:,}")

        size_to_beat = float("inf")
        if best and best.compression.min_support == compression.min_support:
            size_to_beat = best.compression.table.total_bits()
        if sizes[-1] < size_to_beat:
            best = Fit(completer, compression, sizes)
        if sizes[-1] >= size_to_beat * (1 - _LEAST_GAIN) or iteration == max_iterations:
            break
        if iteration == _SETTLING_ITERATIONS:
            settings = settings.model_copy(update={"min_support": str(compression.min_support)})
        completer = calibrated(completer._replace(table=compression.table, stream=iteration), rehearsal)
    assert best
    return best


def calibrated(completer: Completer, rehearsal: Rehearsal) -> Completer:
    with stage("calibrate", "Rehearsing on rows whose set members are known" if rehearsal.rows.size else ""):
        return rehearsal.calibrated(completer)

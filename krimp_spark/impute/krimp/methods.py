"""SC, KC and KM: figures 1 to 3 of Vreeken and Siebes, "Krimp Minimisation for Missing Data Estimation"."""

import math

import numpy as np

from krimp_spark.codetable.pipeline import compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.errors import InputError
from krimp_spark.impute.calibration import CalibrationSet
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.impute.problem import Fit, Problem
from krimp_spark.itemsets.rows import Rows
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import log, stage
from krimp_spark.settings.schema import Settings

LEAST_COMPLETE_ROWS = 20
_PATIENCE = 2  # iterations
_LEAST_GAIN = 0.001  # as a share of the total size

_ROUNDS = 10
_CLOSE_EACH, _CLOSE_IN_ALL = 0.03, 0.01  # the errors that end calibration, as shares of all that was hidden
_DAMPING = 0.7  # members draw in other members, so a full step overshoots
_SMOOTHING = 0.01  # keeps the offset of a member that was never seen finite


def from_complete_rows(blocks: Partitions[Rows], problem: Problem, settings: Settings) -> Fit:
    """SC and KC: select a code table on the rows that have no holes, and fill the others from it."""
    kinds = problem.kinds
    complete = blocks.map(lambda rows: rows.take(~kinds.incomplete(rows)))
    n_complete = complete.map(lambda rows: rows.size).reduce(int.__add__)
    if n_complete < min(LEAST_COMPLETE_ROWS, problem.profile.n_rows):
        raise InputError(
            f"SC and KC learn from complete rows, and need at least {LEAST_COMPLETE_ROWS}; this table has "
            f"{n_complete}. Use --method km, which needs none."
        )
    compression = compress(complete, problem.vocabulary.size, settings.krimp, quickly=True)
    return Fit([new_completer(compression.table, problem, settings)], compression, [], [])


def krimp_minimisation(blocks: Partitions[Rows], problem: Problem, settings: Settings) -> Fit:
    """KM: compress the completed rows and redraw their holes in turn, and keep the completion that is smallest.

    The first completion draws each value by its frequency. It is never the result, and its noise forces a high
    support. So the support is chosen again in the second iteration and then held, and sizes are compared from there
    on. Each code table is refined. Krimp is greedy and its sizes fluctuate, so this stops after two iterations
    without a gain. With `as_published`, nothing is refined, and the first iteration without a gain ends it.
    """
    is_plain = settings.impute.as_published
    krimp, patience = settings.krimp.model_copy(update={"refine": not is_plain}), 1 if is_plain else _PATIENCE
    if not problem.profile.has_holes(problem.kinds):
        return from_complete_rows(blocks, problem, settings.model_copy(update={"krimp": krimp}))
    completer = new_completer(CodeTable.standard(problem.profile.supports), problem, settings)
    fits: list[Fit] = []
    sizes: list[float] = []
    for iteration in range(1, settings.impute.max_iterations + 1):
        if fits:
            table = fits[-1].compression.table
            completer = _calibrated(completer._replace(table=table, stream=iteration), problem.calibration)
        with blocks.map(completer.completed).cached() as completed:
            compression = compress(completed, problem.vocabulary.size, krimp, quickly=True)
        fits.append(Fit([completer], compression, [], sizes))
        sizes.append(compression.table.total_bits())
        log.debug(f"KM iteration {iteration}: {sizes[-1]:,.0f} bits at support {compression.min_support:,}")
        if iteration == 2:
            krimp = krimp.model_copy(update={"min_support": str(compression.min_support)})
        if min(sizes[-patience:]) >= (1 - _LEAST_GAIN * (not is_plain)) * min(sizes[1:-patience], default=math.inf):
            break
    return min(fits[1:], key=lambda fit: fit.compression.table.total_bits())


def new_completer(table: CodeTable, problem: Problem, settings: Settings, stream: int = 0) -> Completer:
    """Return a completer that fills from `table`, with offsets that are calibrated for the problem's gaps."""
    choice = "shortest" if settings.impute.method == "sc" else "draw"
    return _calibrated(Completer(table, np.zeros(table.n_items), problem.kinds, choice, stream), problem.calibration)


def _calibrated(completer: Completer, calibration: CalibrationSet) -> Completer:
    """Move the completer's offsets until each member is drawn as often as it was hidden in the calibration set.

    The paper has no such step. Here only present members are items, so 2^-length alone would restore too few.
    """
    offsets, (rows, hidden, _) = completer.offsets, calibration
    with stage("calibrate", "Calibrating on rows whose set members are known" if rows.size else ""):
        for stream in range(_ROUNDS if rows.size else 0):
            expected = completer._replace(offsets=offsets, choice="draw", stream=stream).choose(rows).expected
            errors, n_hidden = expected - hidden, hidden.sum()
            if np.abs(errors).sum() < _CLOSE_EACH * n_hidden and abs(errors.sum()) < _CLOSE_IN_ALL * n_hidden:
                break
            offsets = offsets + _DAMPING * np.log2((hidden + _SMOOTHING) / (expected + _SMOOTHING))
    return completer._replace(offsets=offsets)

"""The method `weighted`: compress a sample, train networks that start from its patterns, and calibrate them."""

import numpy as np

from krimp_spark.codetable.pipeline import compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.groups import Filler
from krimp_spark.impute.holes import hidden_items
from krimp_spark.impute.network.backpropagation import TrainingSet
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.impute.network.network import Network
from krimp_spark.impute.network.training import Trainer
from krimp_spark.impute.problem import FINAL_STREAM, Fit, Problem
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings

_CANDIDATES, _SELECTION_ROWS = 20_000, 5_000  # the code table only gives initial weights, so a quick one will do
_MASKS = 10_000
_CELL_MASKS, _GAP_MASKS = 0.1, 0.6  # shares of the masks; the rest hide nothing
_ROUNDS = 3
_SMOOTHING = 0.05  # keeps the bias of a member that was never seen finite
_DAMPING = 0.7  # members draw in other members, so a full step overshoots


def weighted(blocks: Partitions[Rows], problem: Problem, settings: Settings) -> Fit:
    """Fit networks to a table. The stored ones have no inputs for its globs, which other tables do not share."""
    budget, rows = min(settings.krimp.candidate_budget, _CANDIDATES), min(settings.krimp.sample_rows, _SELECTION_ROWS)
    quick = settings.krimp.model_copy(update={"candidate_budget": budget, "sample_rows": rows})
    compression = compress(blocks, problem.vocabulary.size, quick, quickly=True)
    networks = train_networks(problem.profile.training_rows, compression.table, problem, settings)
    stored = [each.for_kinds(len(problem.vocabulary.columns)) for each in networks]
    return Fit(choosers(networks, problem, settings, "balanced"), compression, stored, [])


def train_networks(known: Rows, table: CodeTable, problem: Problem, settings: Settings) -> list[Network]:
    """Return a network for each imputation, trained on the `known` rows to fill holes like the problem's."""
    trainer = Trainer(_training_set(known, problem), table, problem.vocabulary.runs(), settings.seed)
    count = settings.impute.imputations
    with stage("weigh", "Training the network"):
        networks = trainer.bootstrapped(count) if count > 1 else [trainer.ensemble()]
    with stage("calibrate"):
        return _calibrated(networks, problem) if problem.calibration.rows.size else networks


def choosers(networks: list[Network], problem: Problem, settings: Settings, default_choice: str) -> list[Filler]:
    """Return a completer for each network. `default_choice` applies to one imputation, unless a choice is set."""
    choice = settings.impute.choice or ("draw" if len(networks) > 1 else default_choice)
    n_shards = -(-problem.profile.n_rows // settings.impute.shard_rows)
    return [
        Chooser(each, problem.network_kinds, choice, at, n_shards) for at, each in enumerate(networks, FINAL_STREAM)
    ]


def _training_set(known: Rows, problem: Problem) -> TrainingSet:
    """Take the masks from the holes of the profile's rows: some from rows in gaps, some from others, and some empty."""
    kinds, others, gaps = problem.kinds, problem.profile.others.rows, problem.profile.gaps.rows
    with_holes = others.holes.take(kinds.incomplete(others))
    shares = _GAP_MASKS * bool(gaps.size), _CELL_MASKS * bool(with_holes.size)
    parts = [
        sets.take(np.arange(round(_MASKS * share)) % max(sets.size, 1))
        for sets, share in zip((gaps.holes, with_holes, Itemsets.of([[]])), (*shares, 1 - sum(shares)), strict=True)
    ]
    repeated = Itemsets.concat(parts)
    masks, rows_vanish = repeated.distinct(), problem.calibration.vanished > 0
    members = hidden_items(masks.keep_entries(~kinds.is_cell[masks.items]), kinds)
    item_columns = problem.vocabulary.item_columns
    is_target = ~np.isin(np.arange(len(kinds.is_cell)), problem.inputs_only)
    return TrainingSet(
        known, problem.all_kinds, item_columns, is_target, masks, members, repeated.classes(), rows_vanish
    )


def _calibrated(networks: list[Network], problem: Problem) -> list[Network]:
    """Shift the members' biases until each is filled in as often as it was hidden in the calibration set.

    All networks get the same shifts, so that the differences between imputations remain.
    """
    rows, hidden, _ = problem.calibration
    for stream in range(_ROUNDS):
        parts = np.array_split(np.arange(rows.size), len(networks))
        drawing = (Chooser(network, problem.network_kinds, "draw", stream) for network in networks)
        expected = sum(each.choose(rows.take(part)).expected for each, part in zip(drawing, parts, strict=True))
        shifts = np.log((hidden + _SMOOTHING) / (expected + _SMOOTHING)) * problem.vocabulary.is_member * _DAMPING
        networks = [each._replace(output_biases=(each.output_biases + shifts).astype(np.float32)) for each in networks]
    return networks

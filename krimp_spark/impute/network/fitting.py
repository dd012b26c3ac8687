"""The `weighted` method: compress a sample, let likelihood reshape and weigh the patterns, and rehearse the gaps."""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.calibration import Rehearsal, hidden_items
from krimp_spark.impute.holes import HoleProfile
from krimp_spark.impute.network.backpropagation import Course
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.impute.network.network import Network
from krimp_spark.impute.network.training import Trainer
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import KrimpSettings, Settings

_CANDIDATES, _SELECTION_ROWS = 20_000, 5_000
_DECK = 10_000
_CELL_LESSONS, _GAP_LESSONS = 0.1, 0.6  # shares of the deck; the rest hide nothing
_ROUNDS = 3
_SMOOTHING = 0.05
_DAMPING = 0.7  # members draw in other members, so a full step overshoots


class Teacher(NamedTuple):
    vocabulary: Vocabulary
    all_kinds: HoleKinds
    kinds: HoleKinds  # less what is not to be filled
    profile: HoleProfile  # of the table to fill
    rehearsal: Rehearsal

    def networks(self, known: Rows, table: CodeTable, settings: Settings) -> list[Network]:
        """One for each imputation."""
        trainer = Trainer(self._course(known), table, self.vocabulary.runs(), settings.seed)
        count = settings.impute.imputations
        with stage("weigh", "Weighing the patterns"):
            networks = trainer.bootstrapped(count) if count > 1 else [trainer.ensemble()]
        with stage("calibrate"):
            return self._calibrated(networks) if self.rehearsal.rows.size else networks

    def _course(self, known: Rows) -> Course:
        others, gaps = self.profile.others.rows, self.profile.gaps.rows
        with_holes = others.holes.take(self.kinds.incomplete(others))
        shares = _GAP_LESSONS * bool(gaps.size), _CELL_LESSONS * bool(with_holes.size)
        parts = [
            sets.take(np.arange(round(_DECK * share)) % max(sets.size, 1))
            for sets, share in zip((gaps.holes, with_holes, Itemsets.of([[]])), (*shares, 1 - sum(shares)), strict=True)
        ]
        deck = Itemsets.concat(parts)
        lessons = deck.distinct()
        members = hidden_items(lessons.keep_entries(~self.kinds.is_cell[lessons.items]), self.kinds)
        vanish = self.rehearsal.vanished > 0
        return Course(known, self.all_kinds, self.vocabulary.item_columns, lessons, members, deck.classes(), vanish)

    def _calibrated(self, networks: list[Network]) -> list[Network]:
        """Move the members' biases until each comes back as often as it was hidden.

        All networks move alike, so that their differences stay.
        """
        rows, hidden, _ = self.rehearsal
        for stream in range(_ROUNDS):
            parts = np.array_split(np.arange(rows.size), len(networks))
            choosers = (Chooser(network, self.kinds, "draw", stream) for network in networks)
            expected = sum(each.choose(rows.take(part)).expected for each, part in zip(choosers, parts, strict=True))
            shifts = np.log((hidden + _SMOOTHING) / (expected + _SMOOTHING)) * self.vocabulary.is_member * _DAMPING
            networks = [each._replace(biases=(each.biases + shifts).astype(np.float32)) for each in networks]
        return networks


def seeding(settings: KrimpSettings) -> KrimpSettings:
    """The code table only gives the patterns their start, so a quick one will do."""
    budget, rows = min(settings.candidate_budget, _CANDIDATES), min(settings.sample_rows, _SELECTION_ROWS)
    return settings.model_copy(update={"candidate_budget": budget, "sample_rows": rows})

"""How close a completion comes to the truth, in its cells, its counts and its compressed size."""

from functools import cached_property

import numpy as np

from krimp_spark.codetable.selection import select
from krimp_spark.evaluation.grid import HOLE, Grid, Legend
from krimp_spark.evaluation.task import Answer
from krimp_spark.itemsets.closed import closed_sets_within
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Floats, Ints

CODE_SCORES = ("accuracy", "restored", "delta", "support_error", "size")
NUMBER_SCORES = ("mse", "mad", "relative_mse", "coverage")
MOST_MINED, MOST_SCORED = 1_000_000, 50_000
_SIZE_CANDIDATES = 20_000
_WORDS_AT_ONCE = 2_000_000

Scores = dict[str, float]


class Scorer:
    """Only hidden cells are judged. Holes that the truth has stay holes, whatever a method puts there.

    Itemsets are mined at `min_support`, or as low as is bearable. A fold takes the variances of the `whole`
    table, and also its support in rows if its own itemsets explode.
    """

    def __init__(
        self, truth: Grid, legend: Legend, epsilon: float, min_support: int, whole: Scorer | None = None
    ) -> None:
        self.truth, self.legend, self.epsilon = truth, legend, epsilon
        self.transactions = legend.transactions(truth.codes)
        self.variances: Floats = whole.variances if whole else np.ma.masked_invalid(truth.numbers).var(axis=0).filled(0)
        self.min_support: int
        fallback: int = whole.min_support if whole else 1
        closed, self.min_support = closed_sets_within(self.transactions.distinct(), MOST_MINED, min_support)
        if min_support < self.min_support < fallback < truth.size:
            closed, self.min_support = closed.take(closed.counts >= fallback), fallback
        closed = closed.take(closed.counts < truth.size)
        by_column_and_value = Itemsets.from_pairs(closed.owners, legend.places[closed.items], closed.size).classes()
        self.itemsets = closed.take(np.argsort(by_column_and_value)[:: max(1, -(-closed.size // MOST_SCORED))])

    def scores(self, answer: Answer, hidden: Flags) -> Scores:
        """Shares are in percent. A score that does not apply is left out."""
        of_codes, of_numbers = np.hsplit(hidden, [len(self.legend.sizes)])
        scores: Scores = {}
        if answer.codes is not None and of_codes.any():
            scores |= self._of_codes(np.where(of_codes, answer.codes, self.truth.codes), of_codes)
        if answer.numbers is not None and of_numbers.any():
            scores |= self._of_numbers(answer.numbers, answer, of_numbers)
        return {name: float(score) for name, score in scores.items()}

    def accuracy(self, codes: Ints, hidden: Flags) -> float:
        return 100 * float(np.mean((codes == self.truth.codes)[hidden]))

    def support_errors(self, codes: Ints) -> Floats:
        """For each itemset, how far its support is off, in percent of the rows."""
        supports = count_supports(self.itemsets, self.legend.transactions(codes), self.legend.vocabulary.size)
        return 100 * np.abs(supports - self.itemsets.counts) / self.truth.size

    def _of_codes(self, codes: Ints, hidden: Flags) -> Scores:
        is_member, true_codes = self.legend.is_member, self.truth.codes
        scores = {"size": 100 * self._compressed_bits(self.legend.transactions(codes)) / self._true_bits}
        if (hidden & ~is_member).any():
            scores["accuracy"] = self.accuracy(codes, hidden & ~is_member)
        if n_members := np.sum(true_codes[hidden & is_member] == 1):
            scores["restored"] = 100 * np.sum(codes[hidden & is_member] == 1) / n_members
        if self.itemsets.size:
            errors = self.support_errors(np.where(true_codes == HOLE, HOLE, codes))
            scores |= {"delta": 100 * np.mean(errors > self.epsilon), "support_error": errors.mean()}
        return scores

    def _of_numbers(self, numbers: Floats, answer: Answer, hidden: Flags) -> Scores:
        """As in Jun, Lee and Oh, each column's errors are averaged first, and then the columns. A map is one column."""
        truth, fields = self.truth.numbers, np.nonzero(hidden)[1]
        _, columns = np.unique(np.array([field.column for field in self.legend.fields])[fields], return_inverse=True)

        def by_column(errors: Floats) -> Floats:
            return np.bincount(columns, errors) / np.bincount(columns)

        squared = by_column((numbers - truth)[hidden] ** 2)
        absolute = by_column(np.abs((numbers if answer.medians is None else answer.medians) - truth)[hidden])
        variances = by_column(self.variances[fields])
        relative = np.divide(squared, variances, out=np.zeros(len(squared)), where=variances > 0)
        scores: Scores = {"mse": squared.mean(), "mad": absolute.mean(), "relative_mse": 100 * relative.mean()}
        if answer.interval:
            scores["coverage"] = 100 * np.mean(((answer.interval[0] <= truth) & (truth <= answer.interval[1]))[hidden])
        return scores

    @cached_property
    def _size_support(self) -> int:
        return closed_sets_within(self.transactions.distinct(), _SIZE_CANDIDATES)[1]

    @cached_property
    def _true_bits(self) -> float:
        return self._compressed_bits(self.transactions)

    def _compressed_bits(self, transactions: Itemsets) -> float:
        """By Krimp, at the support that suits the truth. Noise may multiply the candidates, but only so far."""
        distinct = transactions.distinct()
        closed, _ = closed_sets_within(distinct, 10 * _SIZE_CANDIDATES, self._size_support)
        return max(select(distinct, closed, self.legend.vocabulary.size).table.total_bits(), 1.0)


def count_supports(itemsets: Itemsets, transactions: Itemsets, n_items: int) -> Ints:
    """The number of transactions that hold each itemset, by ANDing a bitset an item."""
    bitsets = np.zeros((n_items, -(-transactions.size // 64)), np.uint64)
    owners = transactions.owners
    np.bitwise_or.at(bitsets, (transactions.items, owners >> 6), np.uint64(1) << (owners & 63).astype(np.uint64))
    supports = np.zeros(itemsets.size, np.int64)
    for part in np.array_split(np.arange(itemsets.size), 1 + itemsets.size * bitsets.shape[1] // _WORDS_AT_ONCE):
        starts, lengths = itemsets.starts[part], itemsets.lengths[part]
        holders = bitsets[itemsets.items[starts]]
        for offset in range(1, lengths.max(initial=0)):
            holders &= bitsets[itemsets.items[starts + np.minimum(offset, lengths - 1)]]
        supports[part] = np.bitwise_count(holders).sum(axis=1)
    return supports

"""The usages of a changing code table, and what a change of them does to the total size."""

import math
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.deltas import clear_delta
from krimp_spark.codetable.index import UsageDelta
from krimp_spark.codetable.table import CodeTable
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.decorators import step

TIE = 1e-6  # bits; a smaller difference is rounding
USES, IN_USE, NEXT_ELEMENT, N_FALLEN = range(4)
_USAGE_COSTS = np.arange(1, 4097) * np.log2(np.maximum(np.arange(4096), 1))


class UsageCounts(NamedTuple):
    """The elements: items, then patterns in the order of their acceptance."""

    usage: Ints
    standard_length: Floats
    candidate: Ints  # where a pattern stands among the candidates
    in_table: Flags
    usage_fell: Flags
    fallen: Ints  # the patterns so flagged
    totals: Ints


def new_usage_counts(standard: CodeTable, n_elements: int) -> UsageCounts:
    usage, lengths = np.zeros(n_elements, np.int64), np.zeros(n_elements)
    usage[: standard.n_items], lengths[: standard.n_items] = standard.usage, standard.standard_lengths()
    totals = np.array([standard.usage.sum(), np.count_nonzero(standard.usage), standard.n_items, 0])
    candidate, fallen = np.zeros((2, n_elements), np.int64)
    return UsageCounts(
        usage, lengths, candidate, np.zeros(n_elements, bool), np.zeros(n_elements, bool), fallen, totals
    )


@step
def added_bits(usages: UsageCounts, delta: UsageDelta, n_touched: int, standard_bits: float) -> float:
    """The bits that a delta adds to the total, from the touched usages alone. A new element takes `standard_bits` bits.

    With U the sum of the usages and K the elements in use, the total is
    (U + K) log2 U + sum(standard length - (usage + 1) log2 usage).
    """
    more_uses, more_in_use, bits = 0, 0, 0.0
    for element in delta.touched[:n_touched]:
        before = usages.usage[element]
        after = before + delta.change[element]
        entered = int(after > 0) - int(before > 0)
        bits += entered * (standard_bits if element == usages.totals[NEXT_ELEMENT] else usages.standard_length[element])
        bits += usage_cost(before) - usage_cost(after)
        more_uses, more_in_use = more_uses + after - before, more_in_use + entered
    return bits + added_bits_of_totals(usages, more_uses, more_in_use)


@step
def added_bits_of_totals(usages: UsageCounts, more_uses: int, more_in_use: int) -> float:
    """Of the first term. It is written as differences, so that a huge U does not drown a small change."""
    uses, more = usages.totals[USES], more_uses + more_in_use
    ratio = math.log1p(more_uses / uses) / math.log(2)
    return float((uses + usages.totals[IN_USE] + more) * ratio + more * math.log2(uses))


@step
def usage_cost(usage: int) -> float:
    return _USAGE_COSTS[usage] if usage < len(_USAGE_COSTS) else (usage + 1) * math.log2(usage)


@step
def bits_of_items(usages: UsageCounts, items: Ints) -> float:
    bits = 0.0
    for item in items:
        bits += usages.standard_length[item]
    return bits


@step
def apply_delta(usages: UsageCounts, delta: UsageDelta, n_touched: int) -> None:
    for element in delta.touched[:n_touched]:
        before, change = usages.usage[element], delta.change[element]
        usages.usage[element] += change
        usages.totals[USES] += change
        usages.totals[IN_USE] += int(before + change > 0) - int(before > 0)
        if change < 0 and usages.in_table[element] and not usages.usage_fell[element]:
            usages.usage_fell[element], usages.fallen[usages.totals[N_FALLEN]] = True, element
            usages.totals[N_FALLEN] += 1
    clear_delta(delta, n_touched)

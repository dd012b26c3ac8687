"""A fitted model, and how rows come by one and by a completer."""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.krimp import Compression, compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.completion.choice import Completer
from krimp_spark.completion.methods import Fit, calibrated, from_complete_rows, krimp_minimisation
from krimp_spark.completion.rehearsal import rehearsal, too_seldom_known
from krimp_spark.completion.survey import Survey, told_apart
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.partitions import Partitions
from krimp_spark.progress import stage
from krimp_spark.randomness import derive
from krimp_spark.settings import Settings

_LAST_STREAM = 1 << 20  # apart from KM's iterations


class Model(NamedTuple):
    vocabulary: Vocabulary
    compression: Compression
    known: Itemsets  # a sample of rows to rehearse new gaps on; empty without set columns


class Plan(NamedTuple):
    """How one table is to be completed."""

    model: Model
    completer: Completer
    survey: Survey
    told_apart: dict[int, int]
    vanished: float
    sizes: list[float]


def fit(blocks: Partitions[Rows], vocabulary: Vocabulary, all_kinds: HoleKinds, settings: Settings) -> Plan:
    survey, method = _survey(blocks, all_kinds, vocabulary), settings.impute.method
    known, apart = survey.known(all_kinds), told_apart(survey.everything.rows, vocabulary)
    kinds = all_kinds.without(list(apart), too_seldom_known(known, all_kinds, vocabulary.is_member))
    rehearsed = rehearsal(known, survey.gaps, kinds, vocabulary.is_member)
    start = Completer(CodeTable.standard(survey.supports), np.zeros(vocabulary.size), kinds, method == "sc", 0)

    if not survey.holes[kinds.options.lengths > 0].any():
        fitted = Fit(start, compress(blocks, vocabulary.size, settings.krimp, quickly=True), [])
    elif method == "km":
        fitted = krimp_minimisation(blocks, start, rehearsed, settings.krimp, settings.impute.max_iterations)
    else:
        fitted = from_complete_rows(blocks, start, rehearsed, settings.krimp)
    model = model_of(vocabulary, all_kinds, fitted.compression, survey)
    return Plan(model, fitted.completer, survey, apart, rehearsed.vanished, fitted.sizes)


def reuse(blocks: Partitions[Rows], all_kinds: HoleKinds, model: Model, settings: Settings) -> Plan:
    """Offsets depend on what a gap hides, so they are fitted again for these rows' gaps."""
    survey = _survey(blocks, all_kinds, model.vocabulary)
    table, is_member = model.compression.table, model.vocabulary.is_member
    keys = derive(np.arange(model.known.size, dtype=np.uint64), 0)
    known = Rows(model.known, Itemsets.of([[]] * model.known.size), keys)
    kinds = all_kinds.without([], too_seldom_known(known, all_kinds, is_member))
    rehearsed = rehearsal(known, survey.gaps, kinds, is_member)
    completer = Completer(table, np.zeros(table.n_items), kinds, settings.impute.method == "sc", _LAST_STREAM)
    return Plan(model, calibrated(completer, rehearsed), survey, {}, rehearsed.vanished, [])


def model_of(vocabulary: Vocabulary, all_kinds: HoleKinds, compression: Compression, survey: Survey) -> Model:
    known = survey.known(all_kinds)
    worth_keeping = ~all_kinds.with_unknown_members(known) & vocabulary.is_member.any()
    return Model(vocabulary, compression, known.observed.take(worth_keeping))


def _survey(blocks: Partitions[Rows], all_kinds: HoleKinds, vocabulary: Vocabulary) -> Survey:
    with stage("survey", "Surveying the holes"):
        return Survey.gather(blocks, all_kinds, vocabulary.size)

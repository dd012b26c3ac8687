"""A fitted model, and how rows come by one and by a completer."""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.krimp import Compression, compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.completion.choice import Completer
from krimp_spark.completion.methods import Fit, calibrated, from_complete_rows, krimp_minimisation
from krimp_spark.completion.rehearsal import rehearsal
from krimp_spark.completion.survey import Survey, told_apart
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Encoder, Vocabulary
from krimp_spark.partitions import Partitions
from krimp_spark.progress import stage
from krimp_spark.randomness import derive
from krimp_spark.settings import Settings

_LAST_STREAM = 1 << 20  # apart from KM's iterations


class Model(NamedTuple):
    vocabulary: Vocabulary
    compression: Compression
    shortest: bool  # fitted by SC
    known: Itemsets  # a sample of rows to rehearse new gaps on; empty without set columns


class Plan(NamedTuple):
    """How one table is to be completed."""

    model: Model
    completer: Completer
    survey: Survey
    told_apart: dict[int, int]
    vanished: float
    sizes: list[float]


def fit(blocks: Partitions[Rows], encoder: Encoder, settings: Settings) -> Plan:
    vocabulary, method = encoder.vocabulary, settings.impute.method
    survey = _survey(blocks, encoder)
    apart = told_apart(survey.everything.rows, vocabulary)
    kinds = encoder.kinds.without(np.array(list(apart), int))
    rehearsed = rehearsal(survey.known(kinds), survey.gaps, kinds, vocabulary.is_member)
    start = Completer(CodeTable.standard(survey.supports), np.zeros(vocabulary.size), kinds, method == "sc", 0)

    if not survey.holes[kinds.options.lengths > 0].any():
        fitted = Fit(start, compress(blocks, vocabulary.size, settings.krimp, quickly=True), [])
    elif method == "km":
        fitted = krimp_minimisation(blocks, start, rehearsed, settings.krimp, settings.impute.max_iterations)
    else:
        fitted = from_complete_rows(blocks, start, rehearsed, settings.krimp)
    model = model_of(vocabulary, fitted.compression, survey.known(kinds), start.shortest)
    return Plan(model, fitted.completer, survey, apart, rehearsed.vanished, fitted.sizes)


def reuse(blocks: Partitions[Rows], encoder: Encoder, model: Model) -> Plan:
    """Offsets depend on what a gap hides, so they are fitted again for these rows' gaps."""
    survey = _survey(blocks, encoder)
    keys = derive(np.arange(model.known.size, dtype=np.uint64), 0)
    known = Rows(model.known, Itemsets.of([[]] * model.known.size), keys)
    rehearsed = rehearsal(known, survey.gaps, encoder.kinds, model.vocabulary.is_member)
    table = model.compression.table
    completer = Completer(table, np.zeros(table.n_items), encoder.kinds, model.shortest, _LAST_STREAM)
    return Plan(model, calibrated(completer, rehearsed), survey, {}, rehearsed.vanished, [])


def model_of(vocabulary: Vocabulary, compression: Compression, known: Rows, shortest: bool = False) -> Model:
    return Model(vocabulary, compression, shortest, known.observed if vocabulary.is_member.any() else Itemsets.of([]))


def _survey(blocks: Partitions[Rows], encoder: Encoder) -> Survey:
    with stage("survey", "Surveying the holes"):
        return Survey.gather(blocks, encoder.kinds, encoder.vocabulary.size)

"""A fitted model, and how rows come by one and by a completer."""

from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.pipeline import Compression, compress
from krimp_spark.codetable.table import CodeTable
from krimp_spark.errors import InputError
from krimp_spark.impute.calibration import rehearsal, too_seldom_known
from krimp_spark.impute.holes import SAMPLE_ROWS, HoleProfile, told_apart
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.impute.krimp.methods import Fit, calibrated, from_complete_rows, krimp_minimisation
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.impute.network.fitting import Teacher, seeding
from krimp_spark.impute.network.network import Network
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.randomness import derive
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings

_LAST_STREAM = 1 << 20  # apart from KM's iterations

Filler = Completer | Chooser


class ItemModel(NamedTuple):
    vocabulary: Vocabulary
    compression: Compression
    known: Itemsets  # a sample of rows to rehearse new gaps on; empty without set columns
    networks: list[Network]  # of the weighted method: one for each imputation


class FillPlan(NamedTuple):
    """How one table is to be completed."""

    model: ItemModel
    completers: list[Filler]  # one for each imputation
    profile: HoleProfile
    told_apart: dict[int, int]
    vanished: float
    sizes: list[float]

    @property
    def completer(self) -> Filler:
        return self.completers[0]

    @property
    def has_work(self) -> bool:
        return bool(self.profile.holes[self.completer.kinds.options.lengths > 0].any())


def fit(blocks: Partitions[Rows], vocabulary: Vocabulary, all_kinds: HoleKinds, settings: Settings) -> FillPlan:
    profile, method = _survey(blocks, all_kinds, vocabulary, settings), settings.impute.method
    known, apart = profile.known(all_kinds), told_apart(profile.everything.rows, vocabulary)
    kinds = all_kinds.without(list(apart), too_seldom_known(known, all_kinds, vocabulary.is_member))
    rehearsed = rehearsal(known, profile.gaps, kinds, vocabulary.is_member)
    if method == "weighted":
        compression = compress(blocks, vocabulary.size, seeding(settings.krimp), quickly=True)
        networks = Teacher(vocabulary, all_kinds, kinds, profile, rehearsed).networks(
            profile.instructive, compression.table, settings
        )
        stored = [each.for_kinds(len(vocabulary.columns)) for each in networks]
        model = model_of(vocabulary, all_kinds, compression, profile)._replace(networks=stored)
        choosers = _choosers(networks, kinds, profile, settings, "balanced")
        return FillPlan(model, choosers, profile, apart, rehearsed.vanished, [])

    start = Completer(CodeTable.standard(profile.supports), np.zeros(vocabulary.size), kinds, method == "sc", 0)

    if not profile.holes[kinds.options.lengths > 0].any():
        fitted = Fit(start, compress(blocks, vocabulary.size, settings.krimp, quickly=True), [])
    elif method == "km":
        fitted = krimp_minimisation(blocks, start, rehearsed, settings.krimp, settings.impute.max_iterations)
    else:
        fitted = from_complete_rows(blocks, start, rehearsed, settings.krimp)
    model = model_of(vocabulary, all_kinds, fitted.compression, profile)
    return FillPlan(model, [fitted.completer], profile, apart, rehearsed.vanished, fitted.sizes)


def reuse(blocks: Partitions[Rows], all_kinds: HoleKinds, model: ItemModel, settings: Settings) -> FillPlan:
    """What is learned of members depends on what a gap hides, so it is learned again for these rows' gaps."""
    profile = _survey(blocks, all_kinds, model.vocabulary, settings)
    table, is_member = model.compression.table, model.vocabulary.is_member
    keys = derive(np.arange(model.known.size, dtype=np.uint64), 0)
    known = Rows(model.known, Itemsets.of([[]] * model.known.size), keys)
    kinds = all_kinds.without([], too_seldom_known(known, all_kinds, is_member))
    rehearsed = rehearsal(known, profile.gaps, kinds, is_member)
    if model.networks and settings.impute.method == "weighted":
        if profile.gaps.population and known.size:
            networks = Teacher(model.vocabulary, all_kinds, kinds, profile, rehearsed).networks(known, table, settings)
        else:
            networks = [
                each.for_kinds(len(kinds.is_cell)) for each in _stored_networks(model, settings.impute.imputations)
            ]
        return FillPlan(
            model, _choosers(networks, kinds, profile, settings, "draw"), profile, {}, rehearsed.vanished, []
        )
    if settings.impute.needs_weighted:
        raise InputError(
            "--choice, --imputations and --probabilities need a model that impute fitted by --method weighted."
        )
    completer = Completer(table, np.zeros(table.n_items), kinds, settings.impute.method == "sc", _LAST_STREAM)
    return FillPlan(model, [calibrated(completer, rehearsed)], profile, {}, rehearsed.vanished, [])


def model_of(vocabulary: Vocabulary, all_kinds: HoleKinds, compression: Compression, profile: HoleProfile) -> ItemModel:
    known = profile.known(all_kinds)
    worth_keeping = ~all_kinds.with_unknown_members(known) & vocabulary.is_member.any()
    return ItemModel(vocabulary, compression, known.observed.take(worth_keeping), [])


def _survey(blocks: Partitions[Rows], all_kinds: HoleKinds, vocabulary: Vocabulary, settings: Settings) -> HoleProfile:
    sample_rows = settings.impute.sample_rows if settings.impute.method == "weighted" else SAMPLE_ROWS
    with stage("profile", "Surveying the holes"):
        return HoleProfile.gather(blocks, all_kinds, vocabulary.size, sample_rows)


def _choosers(
    networks: list[Network], kinds: HoleKinds, profile: HoleProfile, settings: Settings, usual_choice: str
) -> list[Filler]:
    choice = settings.impute.choice or ("draw" if len(networks) > 1 else usual_choice)
    n_shards = -(-profile.n_rows // settings.impute.shard_rows)
    return [Chooser(network, kinds, choice, stream, n_shards) for stream, network in enumerate(networks, _LAST_STREAM)]


def _stored_networks(model: ItemModel, count: int) -> list[Network]:
    if count > len(model.networks):
        raise InputError(
            f"The model was fitted for {len(model.networks)} imputation(s). Fit it with --imputations {count}."
        )
    return model.networks[:count] if count > 1 else [Network.joined(model.networks)]

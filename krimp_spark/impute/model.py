"""Fitting a model to a table, or reusing a stored one, to get the completers that fill the table's rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.pipeline import Compression
from krimp_spark.errors import InputError
from krimp_spark.impute.calibration import ampute, too_seldom_known
from krimp_spark.impute.groups import Filler, GroupedFiller, group_kinds, random_masks
from krimp_spark.impute.holes import MOST_GAP_GROUPS, SAMPLE_ROWS, GapGroup, HoleProfile, told_apart
from krimp_spark.impute.krimp.methods import from_complete_rows, krimp_minimisation, new_completer
from krimp_spark.impute.network.fitting import choosers, train_networks, weighted
from krimp_spark.impute.network.network import Network
from krimp_spark.impute.problem import FINAL_STREAM, Problem
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.randomness import derive
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings

METHODS = {"weighted": weighted, "km": krimp_minimisation, "kc": from_complete_rows, "sc": from_complete_rows}


class ItemModel(NamedTuple):
    """All that is stored of a fit, as far as it concerns items."""

    vocabulary: Vocabulary
    compression: Compression
    known: Itemsets  # a sample of rows outside the gaps, to fit new gaps on; empty without set columns
    networks: list[Network]  # one for each imputation; empty unless the method is `weighted`
    inputs_only: Sequence[int] = ()  # the positions of the columns that the networks leave to the mixture


class FillPlan(NamedTuple):
    """How one table is to be completed."""

    model: ItemModel
    completers: list[Filler]  # one for each imputation
    profile: HoleProfile
    told_apart: dict[int, int]  # each column that is left null, and the column that sets its null rows apart
    vanished: float  # the estimated number of members in rows that a gap removed completely
    sizes: list[float]  # KM's total size in each iteration, in bits

    @property
    def completer(self) -> Filler:
        return self.completers[0]

    @property
    def has_work(self) -> bool:
        """Whether the table has any hole that will be filled."""
        return self.profile.has_holes(self.completer.kinds) or bool(
            self.profile.holes[list(self.model.inputs_only)].any()
        )


def fit(
    blocks: Partitions[Rows],
    vocabulary: Vocabulary,
    all_kinds: HoleKinds,
    settings: Settings,
    inputs_only: Sequence[int] = (),
) -> FillPlan:
    """Fit the method that the settings name to the rows, and return the plan for filling those same rows."""
    profile = _profile(blocks, all_kinds, vocabulary, settings)
    known, apart = profile.known(all_kinds), told_apart(profile.everything.rows, vocabulary)
    kinds = all_kinds.without(list(apart), too_seldom_known(known, all_kinds, vocabulary.is_member))
    calibration = ampute(known, profile.gaps, kinds, vocabulary.is_member)
    problem = Problem(vocabulary, all_kinds, kinds, profile, calibration, inputs_only)
    fitted = METHODS[settings.impute.method](blocks, problem, settings)
    model = model_of(vocabulary, all_kinds, fitted.compression, profile)._replace(
        networks=fitted.networks, inputs_only=inputs_only
    )
    return FillPlan(model, fitted.completers, profile, apart, calibration.vanished, fitted.sizes)


def reuse(blocks: Partitions[Rows], all_kinds: HoleKinds, model: ItemModel, settings: Settings) -> FillPlan:
    """Return the plan for filling new rows from a stored model.

    Rows outside the gaps are filled by the model as it is. Each `GapGroup` gets completers of its own, so a row's
    result does not depend on other rows. There are two exceptions: the choice `balanced`, and a table with more
    than `MOST_GAP_GROUPS` groups, whose rows in gaps share completers that are fitted to the table's mix of gaps.
    """
    if settings.impute.needs_weighted and not model.networks:
        raise InputError(
            "--choice, --imputations and --probabilities need a model that impute fitted by --method weighted."
        )
    profile, is_member = _profile(blocks, all_kinds, model.vocabulary, settings), model.vocabulary.is_member
    keys = derive(np.arange(model.known.size, dtype=np.uint64), 0)
    known = Rows(model.known, Itemsets.of([[]] * model.known.size), keys)
    kinds = all_kinds.without([], too_seldom_known(known, all_kinds, is_member))
    problem = Problem(
        model.vocabulary, all_kinds, kinds, profile, ampute(known, profile.gaps, kinds, is_member), model.inputs_only
    )
    completers = _reused(model, known, problem, settings)
    return FillPlan(model, completers, profile, {}, problem.calibration.vanished, [])


def model_of(vocabulary: Vocabulary, all_kinds: HoleKinds, compression: Compression, profile: HoleProfile) -> ItemModel:
    """Return a model without networks. If there are set columns, it keeps the known rows outside the gaps."""
    known = profile.known(all_kinds)
    worth_keeping = ~all_kinds.with_unknown_members(known) & vocabulary.is_member.any()
    return ItemModel(vocabulary, compression, known.observed.take(worth_keeping), [])


def _profile(blocks: Partitions[Rows], all_kinds: HoleKinds, vocabulary: Vocabulary, settings: Settings) -> HoleProfile:
    sample_rows = settings.impute.sample_rows if settings.impute.method == "weighted" else SAMPLE_ROWS
    with stage("profile", "Counting the holes"):
        return HoleProfile.gather(blocks, all_kinds, vocabulary.size, sample_rows)


def _reused(model: ItemModel, known: Rows, problem: Problem, settings: Settings) -> list[Filler]:
    """Return the completers of a new table, one for each imputation."""
    kinds, groups, table = problem.kinds, problem.profile.groups, model.compression.table
    has_gaps, count = problem.profile.has_holes(kinds, ~kinds.is_cell), settings.impute.imputations
    uses_networks = bool(model.networks) and settings.impute.method == "weighted"

    def fitted(own: Problem) -> list[Filler]:
        if not uses_networks:
            return [new_completer(table, own, settings, FINAL_STREAM)]
        networks = train_networks(known, table, own, settings)
        return choosers(networks, own._replace(profile=problem.profile), settings, "draw")  # with the table's shards

    no_gap = _group_problem(GapGroup((), True), known, problem)
    if not uses_networks:
        stored = fitted(no_gap._replace(kinds=kinds))
    else:
        is_short = has_gaps and count > len(model.networks)
        networks = train_networks(known, table, no_gap, settings) if is_short else _stored_networks(model, count)
        networks = [each.for_kinds(len(model.vocabulary.columns)).for_kinds(len(kinds.is_cell)) for each in networks]
        stored = choosers(networks, problem, settings, "draw")
    if not has_gaps:
        return stored

    shared, groups = (fitted(problem), frozenset()) if len(groups) > MOST_GAP_GROUPS else (stored, groups)
    by_group = [fitted(_group_problem(group, known, problem)) for group in groups]
    return [
        GroupedFiller(kinds, own.choice, own.stream, own.n_shards, own, rest, dict(zip(groups, each, strict=True)))
        for own, rest, *each in zip(stored, shared, *by_group, strict=True)
    ]


def _group_problem(group: GapGroup, known: Rows, problem: Problem) -> Problem:
    """Return a problem that stands for one group in any table: the known rows, with the group's gap cut into them."""
    vocabulary = problem.vocabulary
    kinds = group_kinds(group, problem.kinds, len(vocabulary.columns))
    profile = HoleProfile.of(known._replace(holes=random_masks(kinds, known.size)), kinds, vocabulary.size, SAMPLE_ROWS)
    calibration = ampute(known, profile.gaps, kinds, vocabulary.is_member, group.shows_member)
    return Problem(vocabulary, kinds, kinds, profile, calibration, problem.inputs_only)


def _stored_networks(model: ItemModel, count: int) -> list[Network]:
    """Return `count` of the model's networks, or for a single imputation the average of all."""
    if count > len(model.networks):
        raise InputError(
            f"The model was fitted for {len(model.networks)} imputation(s). Fit it with --imputations {count}."
        )
    return model.networks[:count] if count > 1 else [Network.averaged(model.networks)]

"""`impute`: encode a table as items, fit a model or take a stored one, and fill the holes on the partitions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from krimp_spark.codetable.pipeline import compress
from krimp_spark.errors import check_row_count
from krimp_spark.impute.batches import Translator
from krimp_spark.impute.drift import Drift, Sampled, baseline_of, drift_from
from krimp_spark.impute.groups import Filler
from krimp_spark.impute.holes import HoleProfile
from krimp_spark.impute.model import FillPlan, ItemModel, fit, model_of, reuse
from krimp_spark.impute.model_files import TableModel
from krimp_spark.impute.numbers import fit_numbers, mixture_scales
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Column
from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.mcmc.model import SAMPLE_ROWS
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.shards import sharded
from krimp_spark.settings.schema import ImputeSettings, Settings
from krimp_spark.tables.columns import refuse_columns
from krimp_spark.tables.encoding import Encoding, learn_encoding, stored_encoding
from krimp_spark.tables.mixed import mixed_encoding
from krimp_spark.tables.numbers import Field
from krimp_spark.tables.page_names import PAGE_NAMING, todays_names
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.relations.relations import Relations
from krimp_spark.tables.roles import IMPUTATION, IMPUTED, Omission, columns_with_nulls, is_sessions
from krimp_spark.tables.table import KEY, Table

PROBABILITY = "imputed_probability"


class FilledBatch(NamedTuple):
    rows: pa.RecordBatch  # one imputation of some rows, with the added columns
    filled_counts: Ints  # [item]: how often it was filled in


class Imputation(NamedTuple):
    """A table and how it is to be filled. The rows are filled whenever they are read, alike every time."""

    table: Table
    encoding: Encoding
    plan: FillPlan
    model: TableModel
    settings: Settings
    drift: Drift | None = None  # from a stored model's own rows, where that can be told
    sample: pa.RecordBatch | None = None  # of the modelled columns, if the model was fitted here

    def model_to_store(self) -> TableModel:
        """Return the model with a baseline for drift, which only a later table needs."""
        with stage("baseline"):
            return self.model._replace(baseline=baseline_of(_sampled(self.encoding, self.plan)))

    def unmodelled_nulls(self) -> list[str]:
        """Return the columns that have nulls, and are left out for some other reason than the user's wish."""
        modelled = self.encoding.inputs(self.table, self.settings.table)
        return columns_with_nulls(
            self.table, [name for name in self.table.columns if name not in modelled], self.settings.table
        )

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.table.schema, *_added_fields(self.settings.impute)], self.table.schema.metadata)

    @property
    def translator(self) -> Translator:
        translator, wanted = _translator(self.encoding, self.settings), self.settings.impute
        mixture = self.model.mixture if wanted.method == "weighted" else None
        return translator._replace(
            mixture=mixture,
            numbers=[at for at in self.model.items.inputs_only if mixture and at not in self.plan.told_apart],
            relations=Relations.none() if wanted.as_published else self.model.relations,
        )

    def filled(self) -> Partitions[FilledBatch]:
        """`balanced` fills the rows of a shard together, and a row's id fixes its shard. Other choices need none."""
        batches, completer = self.table.batches_to_fill(), self.plan.completer
        if completer.choice == "balanced" and self.plan.has_work:
            shards = sharded(batches, partial(row_keys, seed=self.settings.seed), completer.n_shards)
            batches = shards.map(itemgetter(1))
        return batches.flat_map(partial(_fill, self.translator, self.plan.completers, self.settings.impute))


def impute(table: Table, settings: Settings, model: TableModel | None = None) -> Imputation:
    """Work out how to fill a table, by a model that is fitted on it unless one is given."""
    refuse_columns([field.name for field in _added_fields(settings.impute)], table.columns)
    sample = None
    if model:
        model = _with_todays_pages(model, table)
        table, encoding = stored_encoding(model.items.vocabulary, model.recoding, table, settings.table)
        plan = reuse(encoding.rows(table, settings), encoding.encoder.kinds, model.items, settings)
    else:
        encoding = _learned_encoding(table, settings).not_empty()
        profile = _profile(table, encoding, settings)
        (plan, model), sample = _fitted(table, encoding, profile, settings), profile.sample
    check_row_count(plan.profile.n_rows, table.n_rows, "rows were read")
    drift = model.baseline and drift_from(model.baseline, _sampled(encoding, plan))
    return Imputation(table, encoding, plan, model, settings, drift, sample)


def code_table_model(table: Table, settings: Settings) -> tuple[TableModel, Encoding]:
    """Select a table's code table, as a model that `impute` can apply. This is the work of `compress`."""
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values).not_empty()
    vocabulary, kinds = encoding.vocabulary, encoding.encoder.kinds
    with encoding.rows(table, settings).cached() as rows:
        compression = compress(rows, vocabulary.size, settings.krimp)
        if vocabulary.is_member.any():  # only a model of sets keeps a sample of the rows
            model = model_of(vocabulary, kinds, compression, HoleProfile.gather(rows, kinds, vocabulary.size))
        else:
            model = ItemModel(vocabulary, compression, Itemsets.of([]), [])
    check_row_count(compression.n_rows, table.n_rows, "rows were read")
    return TableModel(model, encoding.recoding), encoding


def _profile(table: Table, encoding: Encoding, settings: Settings) -> Profile:
    """Ids are not modelled, but one may determine another column."""
    ids = [name for name, why in encoding.left_out.items() if why in (Omission.ID, Omission.MOSTLY_DISTINCT)]
    with stage("sample", "Sampling rows"):
        return Profile.gather(table.batches(encoding.inputs(table, settings.table) + ids), settings.seed, SAMPLE_ROWS)


def _fitted(table: Table, encoding: Encoding, profile: Profile, settings: Settings) -> tuple[FillPlan, TableModel]:
    """The method learns from the table's items. The relations and the numbers' mixture come from its values."""
    modelled = [name for _, (name, is_set) in encoding.table_columns if not is_set]
    with stage("relations", "Looking for exact relations"), threadpool_limits(1):
        relations, scales = Relations.of(profile.sample, modelled, {}), mixture_scales(profile, encoding, settings)
        relations = relations.with_all_keys(profile, table.batches)
    numbers = [
        at for at, (name, _) in encoding.table_columns if Field(name) in scales and name in encoding.recoding.bins
    ]
    with encoding.rows(table, settings).cached() as rows:
        plan = fit(rows, encoding.vocabulary, encoding.encoder.kinds, settings, numbers)
    if not scales:
        return plan, TableModel(plan.model, encoding.recoding, None, relations)
    with stage("mixture", "Fitting a mixture to the numbers"), threadpool_limits(1):
        sample = _translator(encoding, settings).completed(profile.sample, plan.completer._replace(choice="draw"))
        return plan, TableModel(
            plan.model, encoding.recoding, fit_numbers(sample, scales, encoding, settings), relations
        )


def _sampled(encoding: Encoding, plan: FillPlan) -> Sampled:
    """Rows in a gap are left out, since their sets are known to differ."""
    dates = [name for name, bins in encoding.recoding.bins.items() if bins.kind in ("date", "timestamp")]
    return Sampled(
        plan.profile.others.rows,
        plan.completer,
        encoding.vocabulary,
        [*dates, *encoding.recoding.calendar],
        encoding.recoding.bins,
    )


def _translator(encoding: Encoding, settings: Settings) -> Translator:
    return Translator(encoding.encoder, encoding.recoding, encoding.rules(settings.table), settings.seed)


def _with_todays_pages(model: TableModel, table: Table) -> TableModel:
    """A model of release 0.1.0 knows some pages by other names than sessions have now."""
    vocabulary, pages = model.items.vocabulary, Column("pages", True)
    if model.page_naming == PAGE_NAMING or pages not in vocabulary.columns or not is_sessions(table.columns):
        return model
    values, is_page = vocabulary.values, vocabulary.item_columns == vocabulary.columns.index(pages)
    names = pa.array(todays_names(values.filter(is_page).to_pylist(), table), values.type)
    vocabulary = replace(vocabulary, values=pc.replace_with_mask(values, is_page, names))
    return model._replace(items=model.items._replace(vocabulary=vocabulary))


def _learned_encoding(table: Table, settings: Settings) -> Encoding:
    """The paper's methods model categories and sets only."""
    if settings.impute.method == "weighted":
        return mixed_encoding(table, settings)
    return learn_encoding(table, settings.table, settings.impute.max_values)


def _fill(
    translator: Translator, completers: list[Filler], settings: ImputeSettings, batch: pa.RecordBatch
) -> Iterator[FilledBatch]:
    for number, done in enumerate(translator.completions(batch, completers, settings.probabilities), 1):
        numbers = pa.array(np.full(len(batch), number, np.int32))
        added = {IMPUTED: done.names, PROBABILITY: done.probabilities, IMPUTATION: numbers}
        rows = done.batch.drop_columns(KEY)
        for field in _added_fields(settings):
            rows = rows.append_column(field.name, added[field.name])
        yield FilledBatch(rows, done.filled_counts)


def _added_fields(settings: ImputeSettings) -> list[pa.Field]:
    fields = [pa.field(IMPUTED, pa.list_(pa.string()))]
    if settings.probabilities:
        fields.append(pa.field(PROBABILITY, pa.map_(pa.string(), pa.float64())))
    if settings.imputations > 1:
        fields.append(pa.field(IMPUTATION, pa.int32()))
    return fields

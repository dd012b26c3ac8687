"""Code table models on disk. Readers of the Parquet folder see the code table."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.codetable.pipeline import Compression
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.drift import Baseline
from krimp_spark.impute.model import ItemModel
from krimp_spark.impute.network.network import Network
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Column, Vocabulary
from krimp_spark.kernels.arrays import starts_of
from krimp_spark.mcmc.mixture.files import load_mixture, save_mixture
from krimp_spark.mcmc.mixture.model import Mixture
from krimp_spark.storage.locations import Location
from krimp_spark.storage.model_files import VISIBLE, opened_model, read_part, write_about
from krimp_spark.storage.writing import write_part
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.page_names import PAGE_NAMING
from krimp_spark.tables.recoding import Pool, Recoding
from krimp_spark.tables.relations.relations import Relations
from krimp_spark.tables.trends import Trend

_ABOUT, _ITEMS, _KNOWN, _NETWORKS = "_model.json", "_items.parquet", "_known.parquet", "_networks.parquet"
_NETWORK_COLUMNS = "weights", "thresholds", "votes", "biases"  # the stored names of `Network`'s fields, in order


class TableModel(NamedTuple):
    """All that `impute` learns: the model of the items, and how a table's cells become items and back."""

    items: ItemModel
    recoding: Recoding
    mixture: Mixture | None = None  # which fills the numbers
    relations: Relations = Relations.none()
    baseline: Baseline | None = None  # against which new rows are checked for drift
    page_naming: int = PAGE_NAMING


def save_model(whole: TableModel, folder: Location) -> None:
    model, recoding = whole.items, whole.recoding
    vocabulary, table = model.vocabulary, model.compression.table
    singles = Itemsets(np.arange(table.n_items + 1), np.arange(table.n_items, dtype=np.int32), table.item_usage)
    elements = Itemsets.concat([table.patterns, singles])
    about = {
        "columns": [column._asdict() for column in vocabulary.columns],
        "ordered": list(vocabulary.ordered),
        "bins": {
            name: {"tops": bins.tops.tolist(), "donors": bins.donors.tolist(), "kind": bins.kind}
            for name, bins in recoding.bins.items()
        },
        "pools": {name: pool._asdict() for name, pool in recoding.pools.items()},
        "trends": [trend._asdict() for trend in recoding.trends],
        "inputs_only": list(model.inputs_only),
        "calendar": recoding.calendar,
        "mixture": save_mixture(whole.mixture, folder),
        "relations": whole.relations.as_json(),
        "baseline": whole.baseline and whole.baseline.as_json(),
        "page_naming": whole.page_naming,
        "min_support": model.compression.min_support,
        "n_candidates": model.compression.n_candidates,
        "exact": model.compression.exact,
    }
    code_table = {
        "items": vocabulary.labelled(elements),
        "usage": elements.counts,
        "item_ids": _lists(elements),
    }
    write_part(folder / VISIBLE, pa.table(code_table))
    write_part(folder / _ITEMS, pa.table({"column": vocabulary.item_columns, "value": vocabulary.values}))
    write_part(folder / _KNOWN, pa.table({"item_ids": _lists(model.known)}))
    networks = {name: [each[at].ravel() for each in model.networks] for at, name in enumerate(_NETWORK_COLUMNS)}
    write_part(folder / _NETWORKS, pa.table(networks, pa.schema([(name, pa.list_(pa.float32())) for name in networks])))
    write_about(folder / _ABOUT, about)


def load_model(place: Location) -> TableModel:
    with opened_model(place, _ABOUT, "impute") as (folder, about):
        items, code_table, known = (read_part(folder / name) for name in (_ITEMS, VISIBLE, _KNOWN))
        columns = tuple(Column(**column) for column in about["columns"])
        vocabulary = Vocabulary(
            columns, items["column"].to_numpy(), items["value"].combine_chunks(), tuple(about["ordered"])
        )
        elements = _sets(code_table)._replace(counts=np.array(code_table["usage"]))
        table = CodeTable(elements.take(elements.lengths > 1), elements.counts[elements.lengths == 1])
        compression = Compression(table, about["min_support"], about["n_candidates"], about["exact"])
        networks = [_network(row, vocabulary) for row in read_part(folder / _NETWORKS).to_pylist()]
        model = ItemModel(vocabulary, compression, _sets(known), networks, about.get("inputs_only", []))
        bins = {
            name: Bins(np.array(own["tops"]), np.array(own["donors"]), own.get("kind", "number"))
            for name, own in about["bins"].items()
        }
        pools = {name: Pool(**own) for name, own in about["pools"].items()}
        recoding = Recoding(bins, pools, [Trend(**own) for own in about["trends"]], about.get("calendar", {}))
        baseline = Baseline.from_json(about["baseline"]) if about.get("baseline") else None
        # The kernels trust item numbers.
        numbers = np.concatenate([elements.items, model.known.items, baseline.table.patterns.items if baseline else []])
        if table.n_items != vocabulary.size or not np.all((numbers >= 0) & (numbers < vocabulary.size)):
            raise ValueError("its files do not belong together")
        mixture, relations = load_mixture(about.get("mixture"), folder), Relations.from_json(about.get("relations"))
    return TableModel(model, recoding, mixture, relations, baseline, about.get("page_naming", 1))


def _network(stored: dict[str, list[float]], vocabulary: Vocabulary) -> Network:
    weights, thresholds, votes, biases = (np.array(stored[name], np.float32) for name in _NETWORK_COLUMNS)
    n_items, n_patterns = vocabulary.size, len(thresholds)
    return Network(
        weights.reshape(n_items + len(vocabulary.columns), n_patterns),
        thresholds,
        votes.reshape(n_items, n_patterns),
        biases.reshape(n_items),
    )


def _lists(sets: Itemsets) -> pa.Array:
    return pa.ListArray.from_arrays(sets.starts, sets.items)


def _sets(table: pa.Table) -> Itemsets:
    lists = table["item_ids"].combine_chunks()
    starts = starts_of(np.array(lists.value_lengths()))
    return Itemsets(starts, np.array(lists.flatten(), np.int32), np.ones(len(lists), np.int64))

"""Models on disk. Readers of the Parquet folder see the code table; they skip the names that start with _."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from krimp_spark.arrays import starts_of
from krimp_spark.codetable.krimp import Compression
from krimp_spark.codetable.table import CodeTable
from krimp_spark.completion.model import Model
from krimp_spark.engine.files import Location
from krimp_spark.engine.results import FORMAT_VERSION, check_version
from krimp_spark.errors import InputError
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Column, Vocabulary

_ABOUT, _CODE_TABLE, _ITEMS, _KNOWN = "_model.json", "part-0.parquet", "_items.parquet", "_known.parquet"


def save_model(model: Model, folder: Location) -> None:
    vocabulary, table = model.vocabulary, model.compression.table
    singles = Itemsets(np.arange(table.n_items + 1), np.arange(table.n_items, dtype=np.int32), table.item_usage)
    elements = Itemsets.concat([table.patterns, singles])
    about = {
        "format_version": FORMAT_VERSION,
        "columns": [column._asdict() for column in vocabulary.columns],
        "min_support": model.compression.min_support,
        "n_candidates": model.compression.n_candidates,
        "exact": model.compression.exact,
    }
    code_table = {
        "items": vocabulary.labelled(elements),
        "usage": elements.counts,
        "item_ids": _lists(elements),
    }
    _write(folder / _CODE_TABLE, code_table)
    _write(folder / _ITEMS, {"column": vocabulary.item_columns, "value": vocabulary.values})
    _write(folder / _KNOWN, {"item_ids": _lists(model.known)})
    (folder / _ABOUT).write(json.dumps(about, indent=2).encode())


def load_model(place: Location) -> Model:
    """`place` is a model's folder, or the output of a command that made one."""
    folders = (place, place / "model", place / "impute/model")
    folder = next((folder for folder in folders if (folder / _ABOUT).exists()), None)
    if folder is None:
        raise InputError(f"There is no model at {place}. Give --model the output folder of impute or compress.")
    try:
        about = json.loads((folder / _ABOUT).read())
        check_version(about["format_version"], folder)
        items, code_table, known = (_read(folder / name) for name in (_ITEMS, _CODE_TABLE, _KNOWN))
        columns = tuple(Column(**column) for column in about["columns"])
        vocabulary = Vocabulary(columns, items["column"].to_numpy(), items["value"].combine_chunks())
        elements = _sets(code_table)._replace(counts=np.array(code_table["usage"]))
        table = CodeTable(elements.take(elements.lengths > 1), elements.counts[elements.lengths == 1])
        compression = Compression(table, about["min_support"], about["n_candidates"], about["exact"])
        model = Model(vocabulary, compression, _sets(known))
        # The kernels trust item numbers.
        numbers = np.append(elements.items, model.known.items)
        if table.n_items != vocabulary.size or not np.all((numbers >= 0) & (numbers < vocabulary.size)):
            raise ValueError("its files do not belong together")
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(f"The model at {folder} is damaged ({error}). Restore it, or fit it again.") from None
    return model


def _lists(sets: Itemsets) -> pa.Array:
    return pa.ListArray.from_arrays(sets.starts, sets.items)


def _sets(table: pa.Table) -> Itemsets:
    lists = table["item_ids"].combine_chunks()
    starts = starts_of(np.array(lists.value_lengths()))
    return Itemsets(starts, np.array(lists.flatten(), np.int32), np.ones(len(lists), np.int64))


def _write(file: Location, columns: dict[str, pa.Array]) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, write_page_checksum=True)
    file.write(sink.getvalue().to_pybytes())


def _read(file: Location) -> pa.Table:
    if not file.exists():
        raise ValueError(f"{file.name} is missing")
    return pq.ParquetFile(pa.BufferReader(file.read()), page_checksum_verification=True).read()

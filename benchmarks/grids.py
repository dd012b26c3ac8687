"""Benchmark tables in process, as `evaluate` and `mcmc` see them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary
from krimp_spark.mcmc.filling import Filling
from krimp_spark.mcmc.model import SAMPLE_ROWS, fit
from krimp_spark.partitions.interface import LocalPartitions
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import Field
from krimp_spark.tables.profile import Profile


def read_grid(file: Path, numbers: Collection[str] = ()) -> tuple[Grid, Legend]:
    table = pd.read_csv(file, dtype=str, keep_default_na=False).astype(dict.fromkeys(numbers, float))
    counts = {Column(name, False): table[name].value_counts().to_dict() for name in table if name not in numbers}
    legend = Legend(Encoder(Vocabulary.of(counts), {}), list(map(Field, numbers)))
    return legend.grid(pa.RecordBatch.from_pandas(table), np.zeros(len(table), np.uint64)), legend


def filling_of(columns: dict[str, object], seed: int, **mcmc: object) -> Filling:
    batch = pa.record_batch(columns)
    batch = batch.append_column("id", pa.array(np.arange(len(batch))))
    batches = LocalPartitions([batch])
    model, _ = fit(batches, Profile.gather(batches, seed, SAMPLE_ROWS), Settings(seed=seed, mcmc=mcmc))
    return Filling(model, batch, seed)

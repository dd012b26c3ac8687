"""Benchmark tables in process, as `evaluate` and `mcmc` see them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from krimp_spark.evaluation.sampling import TrueSample, draw_sample
from krimp_spark.mcmc import pipeline
from krimp_spark.mcmc.combined import CombinedFilling
from krimp_spark.mcmc.filling import Filling
from krimp_spark.mcmc.model import SAMPLE_ROWS, fit
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.table import Table


def read_truth(file: Path, numbers: Collection[str] = ()) -> TrueSample:
    """All rows of a CSV file. Every column is categorical but for the `numbers`."""
    table = pd.read_csv(file, dtype=object, keep_default_na=False).astype(dict.fromkeys(numbers, float))
    rows = pa.Table.from_pandas(table.assign(row_id=table.index))
    return draw_sample(Table.of(rows, "row_id"), Settings(evaluate={"rows": len(rows)}))


def filling_of(columns: dict[str, object], seed: int, **mcmc: object) -> Filling | CombinedFilling:
    batch = pa.record_batch(columns)
    batch = batch.append_column("id", pa.array(np.arange(len(batch))))
    batches, settings = in_memory([batch]), Settings(seed=seed, mcmc=mcmc)
    model, _ = fit(batches, Profile.gather(batches, seed, SAMPLE_ROWS), settings)
    return pipeline.filling_of(model, batch, settings)[1]

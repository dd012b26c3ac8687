import numpy as np
import pandas as pd
import pyarrow as pa
from examples import keys

from krimp_spark.impute.batches import Translator
from krimp_spark.impute.model import fit
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.recoding import Recoding
from krimp_spark.tables.trends import trends


def test_each_completion_counts_what_it_really_filled():
    random = np.random.default_rng(0)
    age, bought = random.random(600), random.random(600) < 0.5
    numbers = {
        "age": age,
        "spent": np.where(age < 0.7 + random.normal(0, 0.1, 600), age + random.normal(0, 0.1, 600), np.nan),
    }
    numbers["spent"][::9] = np.nan
    texts = {
        "bought": pa.array(np.where(bought, "yes", "no"), mask=random.random(600) < 0.3),
        "paid": pa.array(random.choice(["card", "cash"], 600), mask=~bought | (random.random(600) < 0.4)),
    }
    batch = pa.record_batch(texts | numbers | {"row_id": np.arange(600)})
    bins = {name: Bins.of(own[np.isfinite(own)]) for name, own in numbers.items()}
    counts = {"bought": {"yes": 1, "no": 1}, "paid": {"card": 1, "cash": 1}}
    counts |= {name: {label: place for place, label in enumerate(own.labels)} for name, own in bins.items()}
    vocabulary = Vocabulary.of({Column(name, False): own for name, own in counts.items()}, bins)
    recoding = Recoding(bins, {}, list(trends(list(numbers), np.column_stack(list(numbers.values())))))
    translator = Translator(Encoder(vocabulary, {}), recoding, {"paid": {"bought": ("yes",)}}, 0)
    settings = Settings(impute={"imputations": 2})

    def as_rows(batch):
        return translator.encoder.encode(recoding.coded(batch, translator.rules), keys(len(batch)))

    plan = fit(in_memory([as_rows(batch)]), vocabulary, translator.encoder.kinds, settings)

    assert recoding.trends
    for filler, result in zip(plan.completers, translator.completions(batch, plan.completers, True), strict=True):
        after = as_rows(result.batch).observed.item_counts(vocabulary.size)
        assert result.filled_counts.tolist() == (after - plan.profile.supports).tolist()
        was_null = result.batch.filter(batch["paid"].is_null())
        assert was_null["paid"].is_valid().to_pylist() == [each == "yes" for each in was_null["bought"].to_pylist()]
        assert [list(dict(own)) for own in result.probabilities.to_pylist()] == result.names.to_pylist()
        pd.testing.assert_frame_equal(translator.completed(batch, filler).to_pandas(), result.batch.to_pandas())
        assert not np.isnan(result.batch["spent"]).any()

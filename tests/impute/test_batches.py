import numpy as np
import pyarrow as pa

from krimp_spark.impute.pipeline import impute
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.table import Table


def test_each_completion_counts_what_it_really_filled():
    random = np.random.default_rng(0)
    age, bought = random.random(600), random.random(600) < 0.5
    columns = {
        "age": age,
        "spent": pa.array(age + random.normal(0, 0.1, 600), mask=~bought | (random.random(600) < age)),
        "bought": pa.array(np.where(bought, "yes", "no"), mask=random.random(600) < 0.3),
        "paid": pa.array(random.choice(["card", "cash"], 600), mask=~bought | (random.random(600) < 0.4)),
    }
    rules = {name: {"bought": "yes"} for name in ("paid", "spent")}
    settings = Settings(impute={"imputations": 2}, table={"applies_when": rules})
    table = Table.of(pa.table(columns | {"row_id": np.arange(600)}), "row_id")
    imputation, (batch,) = impute(table, settings), table.batches_to_fill().collect()
    translator, plan = imputation.translator, imputation.plan

    for result in translator.completions(batch, plan.completers, True):
        rows = translator.encoder.encode(translator.recoding.coded(result.batch, translator.rules), np.zeros(600))
        after = rows.observed.item_counts(translator.encoder.vocabulary.size)
        assert result.filled_counts.tolist() == (after - plan.profile.supports).tolist()
        for name in rules:
            was_null = result.batch.filter(batch[name].is_null())
            assert was_null[name].is_valid().to_pylist() == [each == "yes" for each in was_null["bought"].to_pylist()]
        assert [sorted(dict(own)) for own in result.probabilities.to_pylist()] == list(
            map(sorted, result.names.to_pylist())
        )
        of_spent = [dict(own)["spent"] for own in result.probabilities.to_pylist() if "spent" in dict(own)]
        assert 0.3 < np.mean(of_spent) < 0.7  # its bins are about as wide as its noise

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from examples import keys, partitioned, pets

from krimp_spark.demo import site
from krimp_spark.errors import InputError
from krimp_spark.impute.model import fit
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary, value_counts
from krimp_spark.settings.schema import Settings


def completed(table, method="km", partitions=1, **krimp):
    batch = table.combine_chunks().to_batches()[0]
    names = [name for name in batch.column_names if name != "row_id" and not name.endswith("_unknown")]
    columns = [Column(name, pa.types.is_list(batch[name].type)) for name in names]
    counts = {c: dict(zip(*(part.tolist() for part in value_counts(batch[c.name])), strict=True)) for c in columns}
    unknown = {c: value_counts(batch[c.companion])[0].tolist() for c in columns if c.companion in batch.column_names}
    encoder = Encoder(Vocabulary.of(counts), unknown)
    rows = encoder.encode(batch, keys(len(batch)))
    plan = fit(
        partitioned(rows, partitions),
        encoder.vocabulary,
        encoder.kinds,
        Settings(impute={"method": method}, krimp=krimp),
    )
    return encoder.fill(batch, plan.completer.fills(rows), plan.completer.kinds)[0].to_pandas(), plan


@pytest.mark.parametrize("method", ["sc", "kc", "km"])
def test_each_method_recovers_a_dependent_column_and_changes_nothing_observed(method):
    truth, holes = (table.to_pandas() for table in pets(3000))
    filled, _ = completed(pets(3000)[1], method)
    assert not filled.isna().any(axis=None)
    assert (filled == truth)[holes.notna()].all(axis=None)
    assert (filled.sound == truth.sound)[holes.sound.isna()].mean() > 0.93


def test_km_needs_no_complete_row():
    truth = pets(3000)[0].to_pandas()
    hidden = np.arange(3000)[:, None] % 5 + 1 == np.arange(6)
    holes = pa.Table.from_pandas(truth.astype(str).mask(hidden, None))
    with pytest.raises(InputError, match="has 0. Use --method km"):  # noqa: RUF043
        completed(holes, "kc")
    filled, plan = completed(holes)
    assert (filled.sound == truth.sound)[hidden[:, 2]].mean() > 0.9
    assert plan.model.compression.table.total_bits() == min(plan.sizes[1:]) < plan.sizes[0]


@pytest.mark.parametrize("sample_rows", [30_000, 10], ids=["exact", "sampled"])
def test_the_result_does_not_depend_on_the_partitions(sample_rows):
    one, many = (completed(pets(1500)[1], partitions=count, sample_rows=sample_rows) for count in (1, 16))
    assert one[1].model.compression.exact == (sample_rows > 10)
    assert one[0].equals(many[0])


def section_hidden(pages, globs, in_gap, section):
    left = [
        [p for p in visited if not (gap and p.startswith(section))] for visited, gap in zip(pages, in_gap, strict=True)
    ]
    return pa.table({"pages": left, "pages_unknown": [globs if gap else [] for gap in in_gap]})


def visits_to(section, pages):
    return Counter(page for visited in pages for page in visited if page.startswith(section))


@pytest.mark.parametrize("method", ["kc", "km"])
def test_hidden_pages_come_back_as_often_as_they_were_hidden(method):
    visits = site.visits(9000)
    pages = [[page for _, page in visit.views] for visit in visits]
    table = section_hidden(pages, ["/shop/*"], np.arange(9000) >= 6000, "/shop/")
    devices = pa.array([visit.device for visit in visits], mask=np.arange(9000) < 2000)
    filled, _ = completed(table.append_column("device", devices).append_column("system", devices), method)
    assert [list(visited) for visited in filled.pages[:6000]] == pages[:6000]
    assert visits_to("/shop/", filled.pages[6000:]) == pytest.approx(visits_to("/shop/", pages[6000:]), rel=0.15)
    assert all(len(set(visited)) == len(visited) for visited in filled.pages)


def test_visits_in_sessions_that_vanished_whole_are_estimated_and_not_filled():
    pages = [["/shop/a"], ["/shop/a"], ["/", "/shop/a"], ["/"]] * 1000
    table = section_hidden(pages, ["/shop/*"], np.arange(4000) >= 2000, "/shop/")
    survives = [len(visited) > 0 for visited in table["pages"]]
    survives[2000] = True  # one row looks empty, as a row of unseen pages does
    filled, plan = completed(table.filter(survives))
    assert visits_to("/shop/", filled.pages[2000:]).total() == pytest.approx(500, rel=0.1)
    assert plan.vanished == pytest.approx(1000, abs=2)


def test_members_are_restored_when_every_row_has_some_unknown():
    pages = [["/", "/a", "/b"], ["/"]] * 1500
    hidden = ["/a", "/a", "/b", "/b"] * 750
    left = [[page for page in visited if page != lost] for visited, lost in zip(pages, hidden, strict=True)]
    filled, _ = completed(pa.table({"pages": left, "pages_unknown": [[lost] for lost in hidden]}))
    assert visits_to("/", filled.pages) == pytest.approx(visits_to("/", pages), rel=0.1)


def test_members_that_no_row_knows_are_not_filled():
    pages = [["/", "/shop/a"], ["/"]] * 200
    filled, plan = completed(pa.table({"pages": pages, "pages_unknown": [["/shop/*"]] * 400}))
    assert ([list(visited) for visited in filled.pages], plan.vanished) == (pages, 0)


def test_a_null_set_is_filled_only_from_comparable_rows():
    tags = [None] * 30 + [["a", "b"], ["c"]] * 35
    assert completed(pa.table({"tags": tags, "group": ["old", "new"] * 50}))[0].tags.notna().all()
    assert completed(pa.table({"tags": tags, "group": ["new"] * 30 + ["old"] * 70}))[0].tags[:30].isna().all()


def test_rows_of_another_site_are_not_comparable():
    pages = [["/", f"/one/{row % 5}"] for row in range(300)] + [["/", f"/two/{row % 5}"] for row in range(300)]
    filled, plan = completed(pa.table({"pages": pages, "device": ["desktop", "mobile"] * 150 + [None] * 300}))
    assert filled.device[300:].isna().all()
    assert plan.told_apart == {1: 0}

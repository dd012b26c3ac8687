from collections import Counter

import naive
import numpy as np
import pyarrow as pa
import pytest
from examples import as_pairs, as_rows, keys, partitioned, pets

from krimp_spark.codetable.table import CodeTable
from krimp_spark.demo import site
from krimp_spark.errors import InputError
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.impute.krimp.slots import MAX_ENUMERATED
from krimp_spark.impute.model import fit
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Column, Encoder, Vocabulary, value_counts
from krimp_spark.settings.schema import Settings

DRAWS = 6000


def drawn_and_true(patterns, item_usage, options, is_cell, observed, shortest=False):
    """The shares of the completions of one row with every kind of hole, and their exact chances."""
    table = CodeTable(Itemsets.of(patterns, patterns.values()), np.array(item_usage))
    completer = Completer(
        table, np.zeros(table.n_items), HoleKinds(Itemsets.of(options), np.array(is_cell)), shortest, 0
    )
    fills = completer.fills(as_rows([observed] * DRAWS, [range(len(options))] * DRAWS))
    drawn = {filled: count / DRAWS for filled, count in as_pairs(fills.distinct())}
    choices = [items for items, cell in zip(options, is_cell, strict=True) if cell]
    choices += [
        [None, i] for items, cell in zip(options, is_cell, strict=True) if not cell for i in items if i not in observed
    ]
    usage = patterns | {(item,): count for item, count in enumerate(item_usage)}
    return drawn, naive.completion_chances(observed, choices, list(patterns), usage)


def distance(drawn, true):
    return sum(abs(drawn.get(filled, 0) - true.get(filled, 0)) for filled in drawn | true) / 2


FEW = {(0, 1, 3): 30, (2, 4): 50, (0, 2): 10}, [40, 60, 30, 50, 20], [[1, 2], [3, 4]], [True, True], [0]
# Three cells of ten values that go together: no single step leads from one pattern to another.
STICKY = (
    {(0, 1, 11, 21): 100, (2, 12, 22): 600, (3, 13, 23): 250, (4, 14, 24): 50},
    [900] + [3] * 30,
    [range(1, 11), range(11, 21), range(21, 31)],
    [True] * 3,
    [0],
)
MEMBERS = {(0, 2): 30, (1, 3): 20, (2, 3): 5}, [20, 10, 40, 30, 15, 25], [[0, 1, 2, 3], [4, 5]], [False, True], [0]


@pytest.mark.parametrize("case", [FEW, STICKY, MEMBERS], ids=["listed", "sampled cells", "members"])
def test_completions_are_drawn_by_their_code_lengths(case):
    drawn, true = drawn_and_true(*case)
    assert (len(true) > MAX_ENUMERATED) == (case is STICKY)
    assert distance(drawn, true) < 0.035


@pytest.mark.parametrize("case", [FEW, STICKY], ids=["listed", "sampled cells"])
def test_sc_takes_the_shortest_completion(case):
    drawn, true = drawn_and_true(*case, shortest=True)
    assert drawn[max(true, key=true.get)] > 0.99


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

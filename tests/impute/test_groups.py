"""A stored model on new rows in gaps: each row's result is its own, and totals come back."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from examples import as_rows, partitioned

from krimp_spark import KrimpImputer
from krimp_spark.demo import site
from krimp_spark.impute import holes, model
from krimp_spark.impute.holes import GapGroup, HoleProfile
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets

VISITS = site.visits(5000)
PAGES = [[page for _, page in visit.views] for visit in VISITS]
KNOWN = range(2000)


def sessions(numbers, section=None):
    """`section` is hidden. `spent` is lost where `age` is high, so it is filled along a trend."""
    ages = np.array(numbers) * 0.618 % 1
    columns = {
        "row_id": numbers,
        "pages": [[page for page in PAGES[at] if not (section and page.startswith(section))] for at in numbers],
        "pages_unknown": [[f"{section}*"] if section else [] for _ in numbers],
        "device": [VISITS[at].device if at % 4 else None for at in numbers],
        "age": ages,
        "spent": np.where(ages < 0.8, 2 * ages + np.array(numbers) % 7 / 50, np.nan),
    }
    return pd.DataFrame(columns)


@cache
def fitted(method):
    return KrimpImputer(method=method).fit(sessions(KNOWN))


def filled(parts, method="weighted", **options):
    return fitted(method).copy().setParams(**options).transform(pd.concat(parts, ignore_index=True))


def n_views(table, section):
    return sum(page.startswith(section) for pages in table.pages for page in pages)


def one_session(pages, unknown, **cells):
    return sessions([4999]).assign(pages=[pages], pages_unknown=[unknown], **cells)


@pytest.mark.parametrize(
    "options",
    [{"probabilities": True}, {"method": "km"}, {"method": "sc"}],
    ids=["draw", "km", "sc"],
)
def test_adding_a_row_changes_no_other_row(options):
    outside, in_gap = sessions(range(2000, 2200)), sessions(range(2200, 2600), "/help/")
    only_empty = in_gap[in_gap.pages.map(len) == 0]
    cases = [
        (outside, one_session(["/"], ["/help/*"])),
        (only_empty, one_session(["/"], ["/help/*"])),
        (pd.concat([outside, in_gap]), one_session(["/"], ["/help/*"], device=None, age=np.nan)),
        (in_gap, one_session([], ["/blog/*", "/a-glob-that-matches-nothing"])),
        (only_empty, one_session(None, [])),
    ]
    for given, added in cases:
        alone, together = filled([given], **options), filled([given, added], **options)
        assert alone.to_json(orient="values") == together[:-1].to_json(orient="values")


def test_several_imputations_differ_and_each_is_the_rows_own():
    given = [sessions(range(2000, 2050)), sessions(range(2050, 2200), "/shop/")]
    alone, together = (filled(parts, imputations=2) for parts in (given, [*given, one_session(["/"], ["/blog/*"])]))
    assert alone.to_json(orient="values") == together[together.row_id != 4999].to_json(orient="values")
    first, second = (list(map(list, own.pages)) for _, own in alone.groupby("imputation"))
    assert first != second


def test_globs_that_hide_the_same_members_give_the_same_fills():
    given = sessions(range(2000, 2300), "/help/")
    spelled = given.assign(pages_unknown=[["/help/returns", "/help/c*"]] * 300)
    assert filled([given]).pages.to_json() == filled([spelled]).pages.to_json()


@pytest.mark.parametrize("options", [{}, {"choice": "balanced"}, {"method": "km"}], ids=["draw", "balanced", "km"])
def test_hidden_pages_come_back_in_rows_that_show_a_page_and_in_those_that_do_not(options):
    truth, given = sessions(range(2000, 5000)), sessions(range(2000, 5000), "/help/")
    result, is_empty = filled([given], **options), given.pages.map(len) == 0
    for rows in (is_empty, ~is_empty):
        assert n_views(result[rows], "/help/") == pytest.approx(n_views(truth[rows], "/help/"), rel=0.12)


def test_a_row_that_shows_only_new_pages_is_not_taken_for_one_that_lost_all():
    given = sessions(range(2000, 2400), "/help/")
    empty, new = (n_views(filled([given.assign(pages=[pages] * 399 + [["/"]])]), "/help/") for pages in ([], ["/new"]))
    assert new < empty / 2


@pytest.mark.parametrize("method", ["weighted", "km"])
def test_too_many_groups_share_one_completer(monkeypatch, method):
    for module in (holes, model):
        monkeypatch.setattr(module, "MOST_GAP_GROUPS", 1)
    parts = {"/shop/": range(2000, 3500), "/blog/": range(3500, 5000)}
    result = filled([sessions(numbers, section) for section, numbers in parts.items()], method)
    for section, numbers in parts.items():
        restored = n_views(result[result.row_id.isin(numbers)], section)
        assert restored == pytest.approx(n_views(sessions(numbers), section), rel=0.15)


def test_groups_are_found_in_all_rows_and_not_only_in_the_sample():
    kinds = HoleKinds(Itemsets.of([[0, 1, 2], [1], [2], [1, 2]]), np.zeros(4, bool))
    rows = as_rows([[0]] * 200 + [[]], [[3]] * 100 + [[1, 2]] * 100 + [[2]])
    profile = HoleProfile.gather(partitioned(rows, 7), kinds, 3, sample_rows=2)
    assert profile.groups == {GapGroup((1, 2), True), GapGroup((2,), False), GapGroup((2,), True)}

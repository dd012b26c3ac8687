"""Curves, relations and dates, through both imputers."""

from datetime import date, time, timedelta

import numpy as np
import pandas as pd
import pytest

from krimp_spark import KrimpImputer, McmcImputer

BOTH = pytest.mark.parametrize("imputer", [KrimpImputer, McmcImputer])


def holed(table, share=0.2):
    return table.mask(np.random.default_rng(5).random(table.shape) < share)


@BOTH
@pytest.mark.parametrize("term", ["x * x", "x * z", "2 * x * (group == 'b')"])
def test_curves_and_interactions_keep_their_strength(imputer, term):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"y": 0.0, "x": random.normal(size=3000), "z": random.normal(size=3000)})
    rows["group"] = random.choice(["a", "b"], 3000)
    rows["y"] = rows.eval(f"0.5 * (x + z + {term})") + random.normal(size=3000)
    holes = rows.assign(x=rows.x.mask(random.random(3000) < 1 / (1 + np.exp(1 - rows.y / 2))))

    def strength(own):
        return np.linalg.lstsq(np.c_[np.ones(len(own)), own.x, own.z, own.eval(term)], own.y)[0][-1]

    assert strength(imputer(imputations=10).fit_transform(holes)) == pytest.approx(strength(rows), rel=0.1)
    straight = imputer(imputations=10, settings={"mcmc": {"components": 1}}).fit_transform(holes)
    assert strength(straight) < 0.88 * strength(rows)


def test_normal_numbers_keep_the_one_normal():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.multivariate_normal([0, 5, -2], 0.5 + np.eye(3) / 2, 3000))
    assert McmcImputer().fit(holed(rows)).fitted.mixture is None
    assert McmcImputer().fit(holed(rows.assign(bent=rows[0] ** 2 - 1 + rows[2]))).fitted.mixture


@pytest.mark.parametrize(
    "imputer",
    [
        KrimpImputer(),
        KrimpImputer(choice="likeliest"),
        KrimpImputer(imputations=2),
        *(McmcImputer(output=name) for name in ("data", "mean", "median")),
    ],
)
def test_fills_obey_sums_orderings_and_lookups(imputer):
    random = np.random.default_rng(0)
    net, tax, plan = (
        random.lognormal(3, 1, 600).round(2),
        random.lognormal(1, 1, 600).round(2),
        random.integers(12, size=600),
    )
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(400, size=600), unit="D")
    rows = pd.DataFrame(
        {"net": net, "tax": tax, "total": (net + tax).round(2), "start": start, "fee": plan**2 % 7 + 0.99}
    )
    rows["end"] = rows.start + pd.to_timedelta(random.geometric(0.3, 600) - 1, unit="D")
    holes = holed(rows, 0.3).assign(plan=[f"plan {number}" for number in plan])
    filled = imputer.fit_transform(holes)
    assert filled[rows.columns].notna().all(axis=None)
    assert (filled.net + filled.tax).tolist() == pytest.approx(filled.total.tolist(), abs=1e-9)
    assert filled[["net", "tax"]].min(axis=None) >= 0
    assert (filled.start <= filled.end).all()
    assert filled.fee.tolist() == rows.fee[filled.index].tolist()
    assert ((filled[rows.columns] == rows.loc[filled.index]) | holes[rows.columns].isna().loc[filled.index]).all(
        axis=None
    )


@BOTH
def test_a_lookup_holds_for_keys_outside_the_sample(imputer):
    random = np.random.default_rng(0)
    product = random.integers(12_000, size=40_000)
    rows = pd.DataFrame({"product_id": product, "price": product * 7919 % 31})
    holes = rows.assign(price=holed(rows).price)
    filled = imputer(imputations=1).fit_transform(holes)
    is_shown = rows.product_id.isin(holes.dropna().product_id)
    assert filled.price[is_shown].tolist() == rows.price[is_shown].tolist()


def test_a_key_and_what_it_determines_agree_whichever_is_lost():
    random = np.random.default_rng(0)
    postcode = random.integers(400, size=4000)
    town = pd.Series(postcode % 37).map("town {}".format)
    rows = pd.DataFrame(
        {"postcode": pd.Series(postcode).map("N{}".format), "town": town, "noise": random.choice(["a", "b"], 4000)}
    )
    holes = holed(rows)
    filled = KrimpImputer().fit_transform(holes)
    is_shown = filled.postcode.isin(holes.dropna(subset="town").postcode)
    assert (filled.town == filled.postcode.map(dict(zip(rows.postcode, town, strict=True))))[is_shown].all()
    assert is_shown.mean() > 0.99


@BOTH
@pytest.mark.parametrize(
    "as_type",
    [
        lambda days: days.map(lambda day: date(2024, 1, 1) + timedelta(day)),
        lambda days: (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")).dt.tz_localize("Europe/Oslo"),
        lambda days: pd.Timestamp("2024-01-01") + pd.to_timedelta(days * 61, unit="s").dt.as_unit("ns"),
        lambda days: pd.to_timedelta(days, unit="min"),
        lambda days: days.map(lambda day: time(day // 60, day % 60)),
    ],
    ids=["date", "zoned days", "nanoseconds", "duration", "time"],
)
def test_times_inform_numbers_and_are_filled_in_their_own_type(imputer, as_type):
    random = np.random.default_rng(0)
    days = pd.Series(random.integers(100, 1200, 400))
    rows = pd.DataFrame({"when": as_type(days), "price": days / 10 + random.normal(size=400)})
    holes = rows.mask(np.arange(400)[:, None] % 5 == [0, 1])
    filled = imputer(imputations=1).fit_transform(holes)
    day_of = dict(zip(as_type(pd.Series(range(1440))), range(1440), strict=True))
    assert filled.when.dtype == rows.when.dtype
    assert (filled.price - rows.price)[holes.price.isna()].std() < 2
    if filled.when.dtype != "datetime64[ns]":  # its steps of 61 seconds are no usual ones
        assert (filled.when.map(day_of).astype(float) - days)[holes.when.isna()].std(skipna=False) < 20


def test_weekdays_inform_numbers_and_categories():
    random = np.random.default_rng(0)
    when = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700 * 1440, size=1500), unit="min"))
    is_weekend = when.dt.day_of_week >= 5
    rows = pd.DataFrame(
        {"sales": 10 * is_weekend + random.normal(size=1500), "staff": np.where(is_weekend, "few", "many")}
    )
    for imputer in (KrimpImputer(choice="likeliest"), McmcImputer(output="mean")):
        filled = imputer.fit_transform(holed(rows[["sales"]]).assign(when=when))
        assert (filled.sales - rows.sales)[holed(rows[["sales"]]).sales.isna()].std() < 2.5
    filled = KrimpImputer().fit_transform(holed(rows[["staff"]]).assign(when=when))
    assert (filled.staff == rows.staff).mean() > 0.99
    assert list(filled.columns) == ["staff", "when", "imputed"]


def test_spellings_of_a_category_are_one_value_and_stay_as_typed():
    random = np.random.default_rng(0)
    is_north = random.random(600) < 0.5
    typed = np.where(is_north, "Malmö", "Roma").astype(object)
    typed[:40] = [
        ["ROMA", "roma", "Röma", "rOMA"][at % 4] if not north else ["MALMO", "malmö"][at % 2]
        for at, north in enumerate(is_north[:40])
    ]
    rows = pd.DataFrame(
        {
            "town": typed,
            "warmth": np.where(is_north, 5, 25) + random.normal(size=600),
            "coat": np.where(is_north, "yes", "no"),
        }
    )
    holes = rows.copy()
    holes.loc[:39, ["warmth", "coat"]], holes.loc[500:, "town"] = np.nan, None
    filled = KrimpImputer(choice="likeliest").fit_transform(holes)
    assert (filled[["town", "coat"]] == rows[["town", "coat"]]).all(axis=None)
    assert (McmcImputer(output="mean").fit_transform(holes.drop(columns="coat")).warmth - rows.warmth).abs().max() < 5


def test_no_column_stays_null_without_a_word(caplog):
    rows = pd.DataFrame(
        {"x": [1.5, None, 2.5, 4] * 20, "note": [None, *map("text {}".format, range(79))], "blob": [b"a", None] * 40}
    )
    for imputer in (KrimpImputer(), McmcImputer()):
        caplog.clear()
        imputer.fit_transform(rows)
        told = " ".join(line for line in caplog.messages if line.startswith("Left null"))
        assert "note" in told
        assert "blob" in told

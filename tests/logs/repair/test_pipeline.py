import tomllib

import pandas as pd
import pytest
import shop
from chispa import assert_df_equality
from command_line import CommandLine
from examples import at

import krimp_spark
from krimp_spark.logs.pipeline import sessionise
from krimp_spark.logs.repair import pipeline
from krimp_spark.partitions.threads import Threads
from krimp_spark.settings.schema import Settings

FUNNEL = '[repair]\nfunnels = [["/shop/*", "/cart", "/thanks"]]\n'
FIGURES = [
    ("views", ""),
    ("sessions", ""),
    ("visitors", ""),
    ("bounces", ""),
    ("entries", "/"),
    ("page_views", "/shop/tents"),
    ("funnel", "/shop/* > /cart > /thanks"),
]
DAY_2 = "24 <= hour < 48"
LOSSES = {
    "a section": (f"{DAY_2} and path.str.startswith('/shop/')", shop.gap(24, 48, paths=["/shop/*"])),
    "lines": (f"{DAY_2} and chance < 0.6", shop.gap(24, 48, lost=0.6)),
    "lines, estimated": (f"{DAY_2} and chance < 0.6", shop.gap(24, 48, lost="auto")),
    "visitors": (f"{DAY_2} and visitor % 3 == 0", shop.gap(24, 48, lost=0.333, unit="visitor")),
    "the whole site": ("32 <= hour < 40", shop.gap(32, 40)),
    "always sampled": ("chance < 0.5", shop.gap(lost=0.5)),
    "two at once": (
        f"({DAY_2} and chance < 0.3) or (36 <= hour < 44 and path.str.startswith('/blog/'))",
        shop.gap(24, 48, lost=0.3) + shop.gap(36, 44, paths=["/blog/*"]),
    ),
}


def repaired(cli, lost, gaps, *options, output="out", **traffic):
    logs = shop.logged(cli.folder / "logs", shop.requests(**traffic).query(f"not ({lost})"))
    return cli.succeeds("repair", logs, *options, config=FUNNEL + gaps, output=output)


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return shop.figures(repaired(CommandLine(tmp_path_factory.mktemp("truth")), "hour < 0", "")).logged


@pytest.fixture(scope="module")
def two_losses(tmp_path_factory):
    return repaired(CommandLine(tmp_path_factory.mktemp("two")), *LOSSES["two at once"])


@pytest.mark.parametrize("loss", LOSSES)
def test_each_kind_of_loss_gives_figures_near_the_truth(cli, truth, loss):
    day = shop.figures(repaired(cli, *LOSSES[loss])).loc[2].loc[FIGURES]
    true = truth[2][FIGURES]
    errors = (day.estimate / true - 1).abs()
    assert errors[FIGURES[:3]].max() < 0.07
    assert errors[: -1 if loss == "always sampled" else None].max() < 0.2  # no whole session shows a funnel's order
    assert day.lower.iloc[-1] <= true.iloc[-1] <= day.upper.iloc[-1]
    assert (day.logged / true - 1).abs().max() > 0.3
    assert true.between(day.lower, day.upper).sum() >= len(FIGURES) - 1
    assert ((day.upper - day.lower) / true)[FIGURES[:3]].max() < 0.4
    assert set(day.status) == {"repaired"}


def test_short_gaps_get_back_the_views_at_their_edges_and_only_of_their_section(cli):
    starts, is_shop = [hour + 0.5 for hour in range(30, 44)], "path.str.startswith('/shop/')"
    lost = f"{is_shop} and 30 <= hour < 44 and 0.5 <= hour % 1 < 0.55"
    gaps = "".join(shop.gap(start, start + 0.05, paths=["/shop/*"]) for start in starts)
    added = repaired(cli, lost, gaps, n_days=2, per_day=6000).read("views").to_pandas().query("origin != 'logged'")
    assert len(added) == pytest.approx(len(shop.requests(n_days=2, per_day=6000).query(lost)), rel=0.15)
    assert added.page.str.startswith("/shop/").all()


def test_the_sample_is_bounded_and_leaves_out_a_proxy(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_SAMPLE_VIEWS", 6000)
    logs = shop.logged(tmp_path / "logs", shop.requests().query("not (24 <= hour < 48 and chance < 0.5)"))
    proxies = (
        at(3 * view + 0.1, "/proxied", address=f"192.0.2.{number}") for number in range(8) for view in range(1900)
    )
    (logs / "proxies.log").write_text("".join(proxies))
    settings = Settings(**tomllib.loads(shop.gap(24, 48, lost=0.5)))
    result = pipeline.repair(sessionise(Threads(), [str(logs)], settings), settings)
    n_views = pd.Series(result.model.sample["visitor"]).value_counts()
    assert n_views.max() < 100
    assert 1500 < n_views.sum() < 6000


def test_the_three_tables_agree(two_losses):
    views, sessions = (two_losses.read(name).to_pandas() for name in ("views", "sessions"))
    views, sessions = views.astype({"session_id": str, "page": str, "origin": str}), sessions.set_index("session_id")
    own = views.groupby("session_id")
    assert own.size().equals(sessions.page_views)
    assert own.page.first().tolist() == sessions.entry_page.tolist()
    assert own.time.last().tolist() == sessions.end.tolist()
    assert own.origin.agg(lambda each: "repaired" if each.nunique() > 1 else each.iloc[0]).equals(sessions.origin)
    assert sessions[["device", "browser", "channel"]].notna().all(axis=None)

    estimates, days = shop.figures(two_losses).estimate, sessions.start.dt.day
    journeys = own.page.agg(" ".join)
    counted = {
        ("views", ""): views.groupby(views.time.dt.day).size(),
        ("page_views", "/cart"): (views.page == "/cart").groupby(views.time.dt.day).sum(),
        ("sessions", ""): sessions.groupby(days).size(),
        ("bounces", ""): (sessions.page_views == 1).groupby(days).sum(),
        ("entries", "/"): (sessions.entry_page == "/").groupby(days).sum(),
        ("channel", "search"): (sessions.channel == "search").groupby(days).sum(),
        FIGURES[-1]: journeys.str.contains("/shop/.* /cart.* /thanks").groupby(days).sum(),
    }
    for (metric, key), counts in counted.items():
        assert estimates[:, metric, key].tolist() == counts.tolist(), metric


def test_logged_views_are_unchanged_and_nothing_is_added_outside_the_gaps(cli, two_losses):
    views, names = two_losses.read("views").to_pandas(), ["time", "page"]
    logged = cli.succeeds("sessionise", two_losses.folder.parent / "logs")
    kept, added = views[views.origin == "logged"], views[views.origin != "logged"]
    assert sorted(kept[names].itertuples(index=False)) == sorted(logged.rows("views", *names))
    assert set(added.time.dt.day) == {2}
    other_days = shop.figures(two_losses).loc[[4]]
    assert (other_days.lower == other_days.logged).all()
    assert (other_days.upper == other_days.logged).all()
    assert set(other_days.status) == {"complete"}


def test_without_gaps_the_tables_are_those_of_sessionise(cli):
    result = repaired(cli, "hour > 20", "")
    logged = cli.succeeds("sessionise", cli.folder / "logs", output="logged")
    for name in ("views", "sessions"):
        assert result.read(name).drop_columns("origin").to_pylist() == logged.read(name).to_pylist()


def test_referrers_prove_each_lost_page_and_only_repeats_are_imputed(cli):
    lost, gap = LOSSES["a section"]
    views = repaired(cli, lost, gap, with_referrers=True).read("views").to_pandas()
    true = shop.requests(with_referrers=True).query(lost)
    recovered = views[views.origin == "recovered"]
    first_views = true.drop_duplicates(["visitor", "path"]).path.value_counts()
    assert recovered.page.astype(str).value_counts().to_dict() == pytest.approx(first_views.to_dict(), 0.01)
    assert (views.origin != "logged").sum() == pytest.approx(len(true), 0.05)


def test_a_day_is_repaired_from_the_days_before_it(cli, truth):
    window = "--from", "2024-05-04", "--until", "2024-05-05"
    traffic = shop.figures(repaired(cli, "hour >= 72 and chance < 0.5", shop.gap(72, 96, lost=0.5), *window))
    assert set(traffic.index.get_level_values(0)) == {4}
    assert traffic.estimate[4][FIGURES[:2]].tolist() == pytest.approx(truth[4][FIGURES[:2]].tolist(), 0.05)


def test_a_rate_that_the_log_states_needs_no_gap(cli, truth):
    rows = shop.requests().query("chance < 0.5")
    events = pd.DataFrame({"time": 1714521600 + (60 * rows.minute).astype(int), "path": rows.path, "sample_rate": 2})
    events["ip"] = "2001:db8::" + rows.visitor.astype(str)
    events.to_json(cli.folder / "a.log", orient="records", lines=True)
    estimates = shop.figures(cli.succeeds("repair", cli.folder / "a.log")).estimate
    assert estimates[2][FIGURES[:2]].tolist() == pytest.approx(truth[2][FIGURES[:2]].tolist(), 0.06)


def test_the_rows_rest_on_the_seed_and_not_on_the_files(cli, two_losses):
    lost, gaps = LOSSES["two at once"]
    rows = shop.requests().query(f"not ({lost})")
    logs = shop.logged(cli.folder / "days", rows.assign(server=9 - rows.hour // 24), by_server=True)
    assert cli.succeeds("repair", logs, config=FUNNEL + gaps).rows("views") == two_losses.rows("views")
    assert cli.succeeds("repair", logs, "--seed", 1, config=FUNNEL + gaps).rows("views") != two_losses.rows("views")


@pytest.mark.end_to_end
def test_spark_and_the_python_function_give_the_same_rows(spark, spark_cli, two_losses):
    on_spark = repaired(spark_cli, *LOSSES["two at once"])
    assert on_spark.rows("sessions") == two_losses.rows("sessions")
    assert shop.figures(on_spark).equals(shop.figures(two_losses))
    settings = tomllib.loads(FUNNEL + LOSSES["two at once"][1])
    tables = krimp_spark.repair(spark, spark_cli.folder / "logs", settings=settings)
    for name in ("views", "traffic"):
        written = spark.read.parquet(str(two_losses.folder / name))
        assert_df_equality(getattr(tables, name), written, ignore_row_order=True, ignore_nullable=True)


@pytest.mark.parametrize(
    ("gaps", "cause"),
    [
        (shop.gap(30, 20), "end"),
        (shop.gap(20, 30, lost=1.5), "lost"),
        (shop.gap(20, 30, lost=-0.1), "lost"),
        (shop.gap(30, 40), "but the log has"),
        (shop.gap(30, 40, lost=0.8), "but the log has"),
        (shop.gap(30, 40, paths=["/shop/*"]), "but the log has"),
        (shop.gap(lost="auto"), "needs lost"),
        (shop.gap(lost=0.999), "too little to repair from"),
    ],
)
def test_a_gap_that_cannot_be_is_refused_with_its_cause(cli, gaps, cause):
    assert cause in cli.fails("repair", shop.logged(cli.folder / "logs", shop.requests()), config=gaps)


@pytest.mark.parametrize(
    ("gaps", "note"),
    [(shop.gap(500, 510), "lies outside these logs"), (shop.gap(5, 9, paths=["/no/*"]), "No page in the logs matches")],
)
def test_a_gap_that_does_not_apply_adds_nothing_and_is_named(cli, gaps, note):
    result = repaired(cli, "hour > 20", gaps)
    assert note in result.printed
    assert set(result.column("views", "origin")) == {"logged"}


def test_a_gap_that_is_declared_twice_is_repaired_once(cli):
    lost, gap = LOSSES["a section"]
    halves = shop.gap(24, 40, paths=["/shop/*"]) + shop.gap(30, 48, paths=["/shop/*"])
    once, twice = (shop.figures(repaired(cli, lost, own)).estimate[2, "views", ""] for own in (gap, halves))
    assert twice == pytest.approx(once, 0.02)


def test_a_section_that_was_hardly_ever_logged_is_too_little_to_learn_from(cli):
    rows = shop.requests().query("not (hour > 0.5 and path.str.startswith('/shop/'))")
    logs = shop.logged(cli.folder / "logs", rows)
    assert "needed to learn from" in cli.fails("repair", logs, config=shop.gap(0.5, 96, paths=["/shop/*"]))

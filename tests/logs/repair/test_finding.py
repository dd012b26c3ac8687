from datetime import datetime

import pytest
import shop
from examples import MAY


def found(cli, rows, config="", by_server=False):
    result = cli.succeeds("sessionise", shop.logged(cli.folder / "logs", rows, by_server), config=config)

    def hours(time):
        return (datetime.fromisoformat(time) - MAY).total_seconds() / 3600

    outages = result.manifest["metrics"]["outages"]
    return [(own["sign"], hours(own["start"]), hours(own["end"]), own["paths"], own["lost"]) for own in outages], result


def near(sign, start, end, paths=(), lost=1):
    times = (pytest.approx(hour, abs=0.75) for hour in (start, end))
    return sign, *times, list(paths), pytest.approx(lost, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_nights_and_chance_raise_no_alarm(cli, seed):
    assert found(cli, shop.requests(seed=seed), by_server=True)[0] == []


def test_a_quiet_weekend_and_an_office_that_closes_at_night_raise_no_alarm(cli):
    rows = shop.requests(7)
    is_weekend, is_night = rows.hour.between(72, 120) & (rows.visitor % 2 == 0), (rows.hour % 24 - 12).abs() > 4
    assert found(cli, rows[~is_weekend & ~(is_night & rows.path.str.startswith("/blog/"))])[0] == []


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ("30 <= hour < 42 and path.str.startswith('/shop/')", near("a section is quiet", 30, 42, ["/shop/*"])),
        ("57 <= hour < 63 and path == '/cart'", near("a section is quiet", 57, 63, ["/cart"])),
        ("33 <= hour < 39", near("the whole site is silent", 33, 39)),
        ("32 <= hour < 41 and chance < 0.6", near("the volume drops", 32, 41, lost=0.6)),
        ("30 <= hour < 54 and server == 1", near("a server's lines are missing", 30, 54, lost=1 / 3)),
    ],
)
def test_a_loss_is_found_and_its_printed_gap_can_be_pasted(cli, lost, expected):
    rows = shop.requests().query(f"not ({lost})")
    losses, result = found(cli, rows, by_server=True)
    assert losses == [expected]
    note = result.manifest["notes"][0]
    assert found(cli, rows, note[note.index("[[gaps]]") :], by_server=True)[0] == []


def test_a_sticky_balancer_loses_visitors(cli):
    rows = shop.requests().assign(server=lambda rows: rows.visitor % 3)
    _, result = found(cli, rows.query("not (30 <= hour < 54 and server == 1)"), by_server=True)
    assert 'unit = "visitor"' in result.printed


def test_a_server_that_left_the_pool_is_no_loss(cli):
    rows = shop.requests()
    rows = rows.assign(server=rows.server.mask(rows.hour.between(34, 60) & (rows.server == 2), rows.visitor % 2))
    assert found(cli, rows, by_server=True)[0] == []


def test_a_log_that_ends_before_the_window_does_marks_its_day(cli):
    logs = shop.logged(cli.folder / "logs", shop.requests().query("hour < 84"))
    result = cli.succeeds("repair", logs, "--from", "2024-05-03", "--until", "2024-05-05")
    assert "The log ends early" in result.printed
    assert shop.figures(result).status[:, "views", ""].to_dict() == {3: "complete", 4: "suspect"}


def test_a_rename_is_named_and_refused_as_a_gap(cli):
    rows = shop.requests()
    rows = rows.assign(line=rows.line.mask(rows.hour >= 50, rows.line.str.replace("/shop/", "/store/")))
    losses, result = found(cli, rows)
    assert losses == []
    assert "/shop/* was renamed to /store/*" in result.printed
    assert "renamed" in cli.fails("repair", cli.folder / "logs", config=shop.gap(50, 90, paths=["/shop/*"]))


def test_what_is_only_suspected_is_not_filled(cli):
    result = cli.succeeds("repair", shop.logged(cli.folder / "logs", shop.requests().query("not 33 <= hour < 39")))
    traffic = shop.figures(result)
    assert set(result.column("views", "origin")) == {"logged"}
    assert traffic.estimate.equals(traffic.logged)
    assert traffic.status[:, "sessions", ""].tolist() == ["complete", "suspect", "complete", "complete"]

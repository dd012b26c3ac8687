import json
import random

import numpy as np
import pyarrow as pa
import pytest
from examples import FIREFOX, at, written

from krimp_spark.logs.sessions.duplicates import contexts, request_ids


def traffic(n_lines, per_second):
    """With real repeats: a twentieth of the requests are sent twice in a row."""
    chance, lines = random.Random(0), []
    while len(lines) < n_lines:
        address = f"192.0.{chance.randrange(9)}.{chance.randrange(250)}"
        lines += [at(len(lines) / per_second / 60, f"/{chance.choice('abc')}", address=address)] * (
            1 + (chance.random() < 0.05)
        )
    return lines


@pytest.mark.parametrize("per_second", [0.1, 3, 5000])
@pytest.mark.parametrize("shape", ["overlap", "inside", "batches", "copy"])
def test_what_was_logged_twice_counts_once_and_real_repeats_stay(cli, tmp_path, shape, per_second):
    lines = traffic(2000, per_second)
    batches = [lines[first : first + 100] for first in range(0, len(lines), 100)]
    files = {
        "overlap": {"a.log": lines[:1234], "b.log.gz": lines[777:]},
        "inside": {"a.log": lines, "b.log": lines[500:900], "c.log": lines[700:950]},
        "batches": {"a.log": [text for at, batch in enumerate(batches) for text in batch * (1 + (at % 7 == 3))]},
        "copy": {"a.log": lines, "a.log.gz": lines},
    }[shape]
    clean = cli.succeeds("sessionise", written(tmp_path / "clean", {"a.log": lines}), output="expected")
    result = cli.succeeds("sessionise", written(tmp_path / "logs", files))
    assert (clean.manifest["counts"]["kept"], clean.manifest["counts"]["duplicates"]) == (len(lines), 0)
    assert result.rows("views") == clean.rows("views")
    assert f"{sum(map(len, files.values())) - len(lines):,} page views were logged twice" in result.printed


def test_identical_requests_in_a_row_or_on_two_servers_stay(each_cli, tmp_path):
    files = {"web1.log": [*[at(0, "/a")] * 30, at(1, "/b")], "web2.log": [at(0, "/a"), at(2, "/c")]}
    assert each_cli.succeeds("sessionise", written(tmp_path / "logs", files)).manifest["counts"]["kept"] == 33


def test_two_layers_under_one_request_id_count_once(each_cli, tmp_path):
    def event(second, path, **fields):
        return json.dumps({"time": 1714557600 + second, "path": path, "status": 200} | fields) + "\n"

    rays = [f"{number:016x}" for number in range(1, 4)]
    edge = [event(0, "/a", ip="192.0.2.1", agent=FIREFOX, RayID=ray) for ray in rays[:2]]
    edge += [event(9, "/b", ip="192.0.2.1", agent=FIREFOX, RayID="-")] * 2
    origin = [event(1, "/a", ip="10.0.0.1", cf_ray=f"{ray}-AMS") for ray in rays]
    result = each_cli.succeeds("sessionise", written(tmp_path / "logs", {"edge": edge + edge[:1], "origin": origin}))
    assert sorted(result.column("sessions", "page_views")) == [1, 4]
    assert result.manifest["counts"]["duplicates"] == 3


def test_an_id_is_found_within_a_header_and_a_placeholder_is_none():
    texts = [b"Root=1-5f-ab", b"Self=1-77-cd;Root=1-5f-ab", b"Root=1-5f-ac", b"undefined", b"00000000-0000"]
    bare, relayed, other, *placeholders = request_ids(pa.array(texts).dictionary_encode())
    assert bare == relayed != other
    assert placeholders == [0, 0]


def test_contexts_match_a_walk_to_either_side():
    random_numbers = np.random.default_rng(0)
    hashes, visitors = (
        random_numbers.integers(1, 2**40, 300).astype("u8"),
        random_numbers.integers(2, size=300).astype("u8"),
    )
    times = np.cumsum(random_numbers.random(300) < 0.1)

    def walked(place, way):
        total, changes = int(hashes[place]), 0
        while changes < 8 and 0 <= place + way < 300:
            changes += 8 if times[place] != times[place + way] else visitors[place] != visitors[place + way]
            place += way
            total += int(hashes[place])
        return total * (changes >= 8)

    found = contexts(hashes, times, visitors, np.arange(300))
    assert [own.tolist() for own in found] == [[walked(place, way) for place in range(300)] for way in (-1, 1)]

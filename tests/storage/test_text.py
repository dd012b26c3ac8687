import bz2
import gzip
import random

import pytest

from krimp_spark.errors import InputError
from krimp_spark.partitions.threads import Threads
from krimp_spark.storage import text
from krimp_spark.storage.locations import Location, distinct_files

PACKERS = {"a.log": bytes, "a.log.gz": gzip.compress, "a.log.bz2": bz2.compress}


def chunks_in_order(engine, path, longest_line=None):
    files = distinct_files([Location.of(str(path), engine.spark)])
    by_split = text.read_text(engine, files, lambda split, own: [(split, list(map(bytes, own)))], longest_line)
    return [chunk for _, own in sorted(by_split.collect()) for chunk in own]


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("seed", range(12))
def test_chunks_are_whole_lines_and_together_the_file(tmp_path, monkeypatch, name, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(text, "LEAST_SPLIT_BYTES", chance.randint(4, 200))
    monkeypatch.setattr(text, "CHUNK_BYTES", chance.randint(4, 100))
    endings = chance.choice([[b"\n"], [b"\r\n"], [b"\r"], [b"\n", b"\r\n"]])
    lines = [b"x" * chance.choice([0, 1, 9, 250]) + chance.choice(endings) for _ in range(60)] + [b"last"] * (seed % 2)
    (tmp_path / name).write_bytes(PACKERS[name](b"\xef\xbb\xbf" * (seed % 3 == 0) + b"".join(lines)))
    chunks = chunks_in_order(Threads(), tmp_path / name)
    assert [line for chunk in chunks for line in chunk.splitlines(keepends=True)] == lines


def test_a_long_line_is_shortened_but_stays_one_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 50)
    (tmp_path / "a.log").write_bytes(b"a\n" + b"x" * 5000 + b"\nb\n")
    first, long, last = b"".join(chunks_in_order(Threads(), tmp_path / "a.log", 100)).splitlines()
    assert (first, last) == (b"a", b"b")
    assert 100 <= len(long) <= 150


def test_lines_added_after_the_listing_are_left_for_the_next_run(tmp_path):
    (log := tmp_path / "a.log").write_bytes(b"a\nb\n")
    chunks = text.read_text(Threads(), distinct_files([Location.of(str(log))]), lambda _, own: map(bytes, own))
    log.write_bytes(b"a\nb\nc\n")
    assert chunks.collect() == [b"a\nb\n"]


def test_a_file_that_is_truncated_after_the_listing_is_refused(tmp_path):
    (log := tmp_path / "a.log").write_bytes(b"aaaa\nbbbb\n")
    chunks = text.read_text(Threads(), distinct_files([Location.of(str(log))]), lambda _, own: map(bytes, own))
    log.write_bytes(b"aaaa\n")
    with pytest.raises(InputError, match="shrank while it was read"):
        chunks.collect()

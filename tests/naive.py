"""Slow and obvious versions of the kernels. Nothing here imports the product."""

import re
from collections import Counter
from datetime import datetime
from itertools import groupby, pairwise, product
from math import log2


def closed_sets(rows, min_support):
    """The closed sets are the intersections of rows."""
    rows = [frozenset(row) for row in rows]
    intersections = set()
    for row in set(rows):
        intersections |= {row & other for other in intersections} | {row}
    supports = {items: sum(items <= row for row in rows) for items in intersections if items}
    return {tuple(sorted(items)): support for items, support in supports.items() if support >= min_support}


def cover(row, patterns):
    left, used = set(row), []
    for pattern in patterns:
        if left.issuperset(pattern):
            left -= set(pattern)
            used.append(pattern)
    return used + [(item,) for item in left]


def usages(rows, patterns):
    return Counter(element for row in rows for element in cover(row, patterns))


def total_bits(rows, patterns):
    standard, usage = usages(rows, []), usages(rows, patterns)
    code = {element: -log2(count / usage.total()) for element, count in usage.items()}
    spelling = sum(-log2(standard[item,] / standard.total()) for element in usage for item in element)
    return spelling + sum(code.values()) + sum(usage[element] * code[element] for element in usage)


def krimp(rows, candidates, tie=1e-6):
    """The patterns in use with their usages, in cover order."""
    table, size = [], total_bits(rows, [])
    ordered = sorted((c for c in candidates if len(c) > 1), key=lambda c: (-candidates[c], -len(c), c))
    age = {candidate: position for position, candidate in enumerate(ordered)}

    def fallen(before, after):
        old, new = usages(rows, before), usages(rows, after)
        return {pattern for pattern in after if new[pattern] < old[pattern]}

    for candidate in ordered:
        larger = sorted([*table, candidate], key=len, reverse=True)
        if (new_size := total_bits(rows, larger)) >= size - tie:
            continue
        doubtful, table, size = fallen(table, larger), larger, new_size
        while doubtful:
            usage = usages(rows, table)
            weakest = min(doubtful, key=lambda pattern: (usage[pattern], age[pattern]))
            doubtful.remove(weakest)
            smaller = [pattern for pattern in table if pattern != weakest]
            if (new_size := total_bits(rows, smaller)) <= size + tie:
                doubtful |= fallen(table, smaller)
                table, size = smaller, new_size
    usage = usages(rows, table)
    return [(pattern, usage[pattern]) for pattern in table if usage[pattern]]


def completion_chances(observed, choices, patterns, usage):
    """`choices` lists each hole's options, where None is "absent". `usage` has every element."""
    total = sum(usage.values()) + len(usage)
    weights = {}
    for chosen in product(*choices):
        filled = tuple(sorted(item for item in chosen if item is not None))
        weights[filled] = 2 ** sum(log2((usage[e] + 1) / total) for e in cover([*observed, *filled], patterns))
    return {filled: weight / sum(weights.values()) for filled, weight in weights.items()}


def splitmix64(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        value = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        yield value ^ value >> 31


_QUOTED = rb'"((?:[^"\\]|\\.)*)"'
_LINE = re.compile(rb"(\S+) \S+ .+? \[([^]]+)\] %b (\d{3}) [\d-]+(?: %b %b)?" % (_QUOTED, _QUOTED, _QUOTED))


def log_line(line):
    """Time, status, viewed path and agent of a well-formed line."""
    _, time, request, status, _, agent = _LINE.fullmatch(line).groups()
    method, target, *_ = request.split(b" ")
    path = target.partition(b"?")[0] if method in (b"GET", b"POST") else b""
    return int(datetime.strptime(time.decode(), "%d/%b/%Y:%H:%M:%S %z").timestamp()), int(status), path, agent


def sessions(views, idle, longest):
    """Sorted (visitor, time, page) to (start, end, page views, entry, exit, dwell)."""
    stretches = []
    for view in views:
        if not stretches or view[0] != stretches[-1][-1][0] or view[1] - stretches[-1][-1][1] > idle:
            stretches.append([])
        stretches[-1].append(view)
    for stretch in stretches:
        too_long = stretch[-1][1] - stretch[0][1] > longest
        for _, part in groupby(stretch, lambda view, cut=too_long: view[1] // longest if cut else 0):
            session, dwell = list(part), Counter()
            for view, following in pairwise(session):
                dwell[view[2]] += following[1] - view[1]
            first, last = session[0], session[-1]
            yield first[1], last[1], len(session), first[2], last[2], {**dwell, last[2]: None}

"""Listing the files of a log. In a store, a window passes over those whose dated names lie far from it."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.window import ALWAYS, DAY, HOUR, NEVER, Span
from krimp_spark.storage.dated import Dates, delivery_dates, folder_dates
from krimp_spark.storage.locations import File, Location, distinct_files

# A name may give the day of delivery, which can be a day after a request, or a day in a zone up to 12 hours behind UTC.
_BEFORE, _AFTER = DAY, 12 * HOUR
_MOST_ASTRAY = 0.1  # the share of requests that may lie outside their files' dates, if those are to be believed


class Listing(NamedTuple):
    files: dict[str, File]  # by URI
    root: str = ""  # the URI of the deepest folder that all the given paths share, with a slash at its end
    skipped: Span = NEVER  # from the first to the last date that was passed over

    def may_have_lines(self, file: File, needed: Span) -> bool:
        """Whether a listing for the `needed` span alone would have this file."""
        dates = None if file.location.is_local else _dates(file.location, self.root, is_folder=False)
        return not dates or _possible(dates).meets(needed)

    def is_misleading(self, profiles: Mapping[str, LogProfile]) -> bool:
        """Whether something was passed over for its dates, although those of the other files say little of their lines.

        That is so where folders are named after the day of an export, for example.
        """
        n_requests = n_astray = 0
        for uri, file in self.files.items():
            hours, dates = profiles.get(uri, LogProfile()).hours, _dates(file.location, self.root, is_folder=False)
            n_requests += hours.total()
            n_astray += sum(n for hour, n in hours.items() if dates and not _possible(dates).meets(Span.of_hour(hour)))
        return self.skipped != NEVER and n_astray >= _MOST_ASTRAY * n_requests


def list_logs(paths: Sequence[str], spark: Any, needed: Sequence[Span] = (ALWAYS,)) -> Listing:
    """List the files that may have lines in any of the `needed` spans. On a local disk, that is all of them."""
    given, skipped = [Location.of(path, spark) for path in paths], list[Dates]()
    folders = (re.sub(r"[^/]*[*?\[{].*", "", f"{each.uri}/").split("/")[:-1] for each in given)
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    root = "".join(f"{names[0]}/" for names in shared)

    def is_wanted(place: Location, is_folder: bool = True) -> bool:
        dates = None if place.is_local else _dates(place, root, is_folder)
        if not dates or any(map(_possible(dates).meets, needed)):
            return True
        skipped.append(dates)
        return False

    files = distinct_files((match for each in given for match in each.matches(is_wanted)), is_wanted)
    kept = {file.location.uri: file for file in files if is_wanted(file.location, is_folder=False)}
    return Listing(kept, root, Span(min(skipped)[0], max(end for _, end in skipped)) if skipped else NEVER)


def _dates(place: Location, root: str, is_folder: bool) -> Dates | None:
    """The date of a folder that the user named says nothing, since that may be a backup of any days."""
    if not is_folder and (delivered := delivery_dates(place.name)):
        return delivered
    dates = folder_dates(place.uri + "/" * is_folder)
    return None if dates == folder_dates(root) else dates


def _possible(dates: Dates) -> Span:
    return Span(dates[0] - _BEFORE, dates[1] + _AFTER)

"""Replacing a result so that a reader finds the whole old one or the whole new one, whenever the writer dies.

All work is done in a hidden folder beside the output. A draft that is whole is marked as such, and from then on
whichever run holds the lease finishes putting it in place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from krimp_spark.errors import InputError
from krimp_spark.storage.leases import leased
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import MANIFEST, check_replaceable

_DRAFT, _WHOLE, _CLEARED, _RETIRED = "draft-", "whole", "cleared", "retired"


class Staging(NamedTuple):
    folder: Location
    earlier: list[Location]  # the drafts of runs that did not finish


@contextmanager
def publishing(
    output: Location, inputs: Sequence[Location] = (), check: Callable[[Location], None] = check_replaceable
) -> Iterator[Staging]:
    """Give a folder that replaces `output` if the work in it ends without an error.

    If it does not, the folder is kept only where it holds the finished result of a stage.
    """
    for source in inputs:
        if output.contains(source) or source.contains(output):
            raise InputError(f"The output {output} overlaps the input {source}. Choose a separate --output folder.")
    work = output.parent / f".{output.name}.work"
    with leased(work, output) as lease:
        if (work / _WHOLE).exists():
            _put_in_place(work, output)
        check(output)
        earlier = [each for each in work.children() if each.name.startswith(_DRAFT)]
        draft = work / (_DRAFT + lease.token)
        draft.make_folder()
        try:
            yield Staging(draft, earlier)
            check(output)
            lease.check()
        except BaseException:
            if draft.exists() and not any((stage / MANIFEST).exists() for stage in draft.children()):
                draft.delete()
            raise
        (work / _WHOLE).write(draft.name.encode())
        _put_in_place(work, output)


def _put_in_place(work: Location, output: Location) -> None:
    """Move the draft that is marked as whole to the output. This can be interrupted anywhere, and started again."""
    name = (work / _WHOLE).read().decode()
    if name and (draft := work / name).exists():
        if output.renames_atomically:
            _swap(work, draft, output)
        else:
            _replace_piecemeal(work, draft, output)
    (work / _WHOLE).delete()
    for leftover in work.children():
        if leftover.name.startswith((_DRAFT, _CLEARED, _RETIRED)):
            leftover.delete()


def _swap(work: Location, draft: Location, output: Location) -> None:
    """After an exchange the draft's name holds the old result, so it must first cease to count as the new one."""
    retired = work / _RETIRED
    retired.delete()
    if output.exists() and output.is_local:
        draft.rename(retired)
        if retired.exchange(output):
            return
        retired.rename(draft)
    if output.exists():
        output.rename(retired)
    draft.rename(output)


def _replace_piecemeal(work: Location, draft: Location, output: Location) -> None:
    """On an object store a rename is a copy. A folder without a manifest is no result, so that goes and comes last."""
    if not (work / _CLEARED).exists():
        for file in list(output.files()) if output.exists() else ():
            if file.location.name == MANIFEST:
                file.location.delete()
        output.delete()
        (work / _CLEARED).write(b"")
    _move_into(draft, output)


def _move_into(source: Location, target: Location) -> None:
    if not source.is_folder():
        target.delete()
        source.rename(target)
        return
    target.make_folder()
    for child in sorted(source.children(), key=lambda child: child.name == MANIFEST):
        _move_into(child, target / child.name)

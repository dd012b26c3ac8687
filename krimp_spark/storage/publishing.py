"""Replacing a result so that a reader finds the whole old one or the whole new one, whenever the writer dies.

All work is done in a hidden folder beside the output. A draft that is whole is marked as such, and from then on
whichever run holds the lease finishes putting it in place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from krimp_spark.errors import InputError, StoreError
from krimp_spark.storage.leases import leased
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import MANIFEST, check_replaceable
from krimp_spark.storage.stores import drafts
from krimp_spark.storage.stores.locations import StoreLocation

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
        if output.overlaps(source):
            raise InputError(f"The output {output} overlaps the input {source}. Choose a separate --output folder.")
    work = output.parent / f".{output.name}.work"
    with leased(work, output) as lease:
        if (work / _WHOLE).exists():
            _put_in_place(work, output)
        draft = work / (_DRAFT + lease.token)
        if isinstance(draft, StoreLocation):  # a stage cannot be taken over there, since that would be a rename
            _delete_leftovers(work)
        check(output)
        earlier = [each for each in work.children() if each.name.startswith(_DRAFT)]
        _start(draft)
        try:
            yield Staging(draft, earlier)
            check(output)
            make_readable(draft)
            lease.check()
        except BaseException:
            _abandon(draft)
            raise
        (work / _WHOLE).write(draft.name.encode())
        _put_in_place(work, output)
        lease.check()  # a run that stood still since the last check may have had its draft discarded


def make_readable(folder: Location) -> None:
    """Let the tables in a folder of a draft be read. Only in an object store is there anything to do."""
    if isinstance(folder, StoreLocation):
        drafts.finish_uploads(folder)


def _start(draft: Location) -> None:
    if isinstance(draft, StoreLocation):  # it must be found after a kill, though only parts were uploaded
        (draft / ".started").write(b"")
    else:
        draft.make_folder()


def _abandon(draft: Location) -> None:
    if isinstance(draft, StoreLocation):
        with suppress(StoreError):  # the first error is the one to tell, and the next run tries again
            drafts.discard(draft)
    elif draft.exists() and not any((stage / MANIFEST).exists() for stage in draft.children()):
        draft.delete()


def _put_in_place(work: Location, output: Location) -> None:
    """Move the draft that is marked as whole to the output. This can be interrupted anywhere, and started again."""
    name = (work / _WHOLE).read().decode()
    if name and (draft := work / name).exists():
        if isinstance(draft, StoreLocation):
            drafts.publish(draft)
        elif output.renames_atomically:
            _swap(work, draft, output)
        else:
            _replace_piecemeal(work, draft, output)
    (work / _WHOLE).delete()
    if isinstance(work, StoreLocation):  # any other draft may be that of a run that has taken the lease over
        drafts.discard(work / (name or _DRAFT))
    else:
        _delete_leftovers(work)


def _delete_leftovers(work: Location) -> None:
    for leftover in work.children():
        if isinstance(leftover, StoreLocation) and leftover.name.startswith(_DRAFT):
            drafts.discard(leftover)
        elif leftover.name.startswith((_DRAFT, _CLEARED, _RETIRED)):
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
    """Through Hadoop, a rename in a store is a copy. The manifest, which makes a result, goes first and comes last."""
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

"""The sections that every report of a filled table has: its holes, its relations, and the columns that were left."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from krimp_spark.report.content import Section, Tile, Topic, largest_counts
from krimp_spark.report.wording import counted, listed

_MOST_BARS, _MOST_PATTERNS, _MOST_NAMED = 20, 10, 4


def filled_tiles(filled: Mapping[str, int], n_rows: int, n_imputations: int) -> list[Tile]:
    figures = {"Rows": n_rows, "Columns with filled holes": len(filled), "Values filled": sum(filled.values())}
    figures |= {"Completed copies": n_imputations} if n_imputations > 1 else {}
    return [Tile(label=label, value=f"{figure:,}") for label, figure in figures.items()]


def holes_section(filled: Mapping[str, int], patterns: Iterable[Sequence[str]], n_rows: int) -> Section:
    """`patterns` has, for each row of a sample, the names of the columns in which it has a hole."""
    rows = Counter(map(tuple, patterns))
    n_sampled, n_complete = rows.total(), rows.pop((), 0)
    section = Section(topic=Topic.HOLES, title="Where were the holes?")
    if not filled:
        section.paragraphs.append("No column had a hole that could be filled.")
        return section
    sample = f" This is from a sample of {n_sampled:,} rows." * (n_sampled < n_rows)
    if rows:
        section.paragraphs.append(
            f"{n_complete / n_sampled:.1%} of the rows were complete. The others had their holes in "
            f"{counted(len(rows), 'combination')} of columns.{sample}"
        )
    shares = Counter[str]()
    for names, count in rows.items():
        shares[listed(names, _MOST_NAMED)] += count
    commonest = {names: count / n_sampled for names, count in shares.items()}
    section.charts += [
        largest_counts("Holes in each column", "values filled", filled, _MOST_BARS),
        largest_counts("The commonest combinations", "of the rows lack just these", commonest, _MOST_PATTERNS, ".1%"),
    ]
    return section


def relations_section(relations: Sequence[str]) -> Section:
    about = "These always hold in the observed rows, so every filled value obeys them."
    nothing = "No sum, ordering or lookup was found to hold in every row, so none was imposed."
    paragraphs = [about if relations else nothing]
    return Section(
        topic=Topic.RELATIONS, title="Which relations were kept?", paragraphs=paragraphs, notes=list(relations)
    )


def left_section(notes: Sequence[str]) -> Section:
    """`notes` name the columns that were not modelled or not filled, each with the reason."""
    nothing = [] if notes else ["None was: every column informed the others, and had its holes filled."]
    title = "Which columns were left as they are?"
    return Section(topic=Topic.LEFT_COLUMNS, title=title, paragraphs=nothing, notes=list(notes))

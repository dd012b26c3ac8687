"""What `pool` reports."""

from krimp_spark.pooling.pipeline import NO_ESTIMATE, Estimate
from krimp_spark.report import content
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import counted, table_lines
from krimp_spark.settings.schema import PoolSettings

_MOST_PRINTED = 200


def pool_outcome(estimates: list[Estimate], n_imputations: int, settings: PoolSettings) -> Outcome:
    level = f"{100 * settings.confidence:g}% interval"
    titles = [*settings.by, "estimand", "term", "estimate", level, "missing information"]
    shown = content.table("Estimates", titles, [_cells(each) for each in estimates[:_MOST_PRINTED]])
    failed = list(dict.fromkeys(f"{each.estimand} ({each.term})" for each in estimates if not each.pooled))
    notes = [f"In some groups there is no estimate of {', '.join(failed[:5])}: {NO_ESTIMATE}."] if failed else []
    if len(estimates) > _MOST_PRINTED:
        notes.append(f"These are the first {_MOST_PRINTED} of {len(estimates):,} estimates. --output has them all.")
    counts = {"estimates": len(estimates), "imputations": n_imputations}
    summary = [
        f"Pooled {counted(len(estimates), 'estimate')} over {n_imputations} imputations.",
        "Their intervals allow for the holes.",
    ]
    section = content.Section(topic=content.Topic.FIGURES, title="What do the data show?", charts=[shown])
    printed = table_lines(titles, shown.rows, len(settings.by) + 2)
    return Outcome(summary, counts, {}, notes, sections=[section], printed_table=printed)


def _cells(estimate: Estimate) -> list[str]:
    labels = [*map(str, estimate.group), estimate.estimand, estimate.term]
    if not (pooled := estimate.pooled):
        return [*labels, "-", "-", "-"]
    return [
        *labels,
        f"{pooled.estimate:.6g}",
        f"{pooled.lower:.6g} to {pooled.upper:.6g}",
        f"{pooled.missing_information:.0%}",
    ]

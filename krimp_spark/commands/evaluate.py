"""`evaluate`: a table in; how well each method refills what is hidden in it out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import column_notes, table_lines
from krimp_spark.engine.files import Location
from krimp_spark.engine.krimp_models import load_model
from krimp_spark.engine.model_files import VISIBLE, write_part
from krimp_spark.engine.reading import read_table
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError
from krimp_spark.evaluation.scores import CODE_SCORES, NUMBER_SCORES, Scorer, Scores
from krimp_spark.evaluation.task import Answer
from krimp_spark.evaluation.trials import SCORES, Experiment, Trial, averaged_by_method
from krimp_spark.evaluation.verdict import AIMS, ranking, recommendation
from krimp_spark.frames.evaluation import Sampled, counterpart, sampled
from krimp_spark.frames.saved_models import as_method
from krimp_spark.report.content import Chart, Section, table
from krimp_spark.settings.schema import Settings

_HEADINGS = {
    "accuracy": ("right %", ".1f"),
    "restored": ("restored %", ".0f"),
    "delta": ("delta %", ".1f"),
    "support_error": ("support error %", ".3f"),
    "size": ("size %", ".1f"),
    "mse": ("MSE", ".4g"),
    "mad": ("MAD", ".4g"),
    "relative_mse": ("MSE/variance %", ".1f"),
    "coverage": ("covered %", ".1f"),
    "seconds": ("seconds", ".1f"),
}


def evaluate(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    def read(source: str) -> Table:
        return read_table(folder.spark, source, settings, measurements=True)

    wanted, sample = settings.evaluate, sampled(read(sources[0]), settings)
    experiment = Experiment(sample.truth, sample.legend, settings)
    if wanted.holes and wanted.completed:
        versions = {source: read(source) for source in (wanted.holes, wanted.completed)}
        trials, summary = [_given(sample, experiment.scorer, versions, settings)], []
    else:
        saved = (
            {"model": as_method(load_model(Location.of(folder.spark, wanted.model)), sample)} if wanted.model else {}
        )
        trials, summary = experiment.trials(experiment.named_methods() | saved), [_design_line(experiment)]

    schema = pa.schema([("method", pa.string()), ("repeat", pa.int32()), *((name, pa.float64()) for name in SCORES)])
    rows = [trial.row for trial in trials]
    write_part(
        folder / "scores" / VISIBLE,
        pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema),
    )

    by_method = averaged_by_method(trials)
    tables, verdict = score_tables(by_method, experiment), [] if wanted.completed else list(recommendation(by_method))
    said = [sentence.replace("`", '"') for sentence in verdict]
    section = Section(title="How well the methods refill known values", paragraphs=summary + said, exhibits=tables)
    summary += [line for each in tables for line in ("", each.title, *table_lines(each.labels, each.rows, 1))]
    metrics = {"scores": by_method, "itemsets": experiment.scorer.itemsets.size}
    if not wanted.completed:
        summary += ["", *verdict]
        metrics["best"] = {aim.key: ranked[0] for aim in AIMS if (ranked := ranking(by_method, aim))}
    notes = [f"{name} has no scores. {why}" for name, why in experiment.failures.items()]
    if not sample.profile.is_whole:
        notes.append(
            f"Every method was evaluated on one machine, on a sample of {sample.truth.size:,} of the "
            f"{sample.profile.n_rows:,} rows. With all rows they may do better."
        )
    notes += column_notes({"Not evaluated": sample.left_out})
    counts = {"rows": sample.profile.n_rows, "rows_evaluated": sample.truth.size}
    findings = said[:1] + [sentence for sentence in said if not sentence.startswith("For ")] or [
        f"Scored {wanted.completed}."
    ]
    return Outcome(summary, notes, counts, metrics, findings, [section])


def _given(sample: Sampled, scorer: Scorer, versions: dict[str, Table], settings: Settings) -> Trial:
    """Score a completion that was made elsewhere."""
    holes, completed = (
        counterpart(versions[source], sample, settings, source)
        for source in (settings.evaluate.holes, settings.evaluate.completed)
        if source
    )
    hidden = holes.holes & ~sample.truth.holes
    if not hidden.any():
        raise InputError(
            f"{settings.evaluate.holes} has no hole where the truth has a value, so nothing can be scored."
        )
    # A column that is left wholly unfilled is not scored. One that is left in part would look better than it is.
    sources, unfilled = np.array(sample.legend.sources), hidden & completed.holes
    hidden &= np.isin(sources, sources[(hidden & ~unfilled).any(axis=0)])
    n_unfilled = (hidden & unfilled).sum(axis=0)[len(sample.legend.sizes) :]
    if n_unfilled.any() or not hidden.any():
        what = (
            f"some of the numbers in '{sample.legend.fields[n_unfilled.argmax()]}'" if n_unfilled.any() else "all holes"
        )
        raise InputError(f"{settings.evaluate.completed} leaves {what} unfilled. Fill them, or leave the column out.")
    return Trial("given", 1, scorer.scores(Answer(*completed), hidden))


def _design_line(experiment: Experiment) -> str:
    wanted, hider = experiment.settings.evaluate, experiment.hider
    how = {"mcar": "completely at random", "block": "in stretches of consecutive rows"}.get(wanted.mechanism)
    if hider.anchor is not None:
        how = f"at random, depending on {experiment.legend.sources[hider.anchor]}"
    learned = "the rest" if wanted.protocol == "incomplete" else "undamaged rows, in 10 folds"
    times = "once" if wanted.repeats == 1 else f"{wanted.repeats} times"
    return f"Hid {hider.rate:.1%} of the cells {how}, {times}. Each method learned from {learned}."


def score_tables(by_method: dict[str, Scores], experiment: Experiment) -> list[Chart]:
    scorer, tables = experiment.scorer, []
    titles = {
        CODE_SCORES: f"Categories and sets. Delta is the share of {scorer.itemsets.size:,} closed itemsets whose "
        f"support is off by over {scorer.epsilon:g}% of the rows.",
        NUMBER_SCORES: "Numbers.",
    }
    for names, title in titles.items():
        if scored := {method: scores for method, scores in by_method.items() if scores.keys() & names}:
            shown = [name for name in (*names, "seconds") if any(name in scores for scores in scored.values())]
            rows = [
                [method, *(format(scores[name], _HEADINGS[name][1]) if name in scores else "-" for name in shown)]
                for method, scores in scored.items()
            ]
            tables.append(table(title, ["method", *(_HEADINGS[name][0] for name in shown)], rows))
    return tables

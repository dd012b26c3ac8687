"""What `evaluate` and `promote` report."""

from krimp_spark.evaluation.pipeline import Experiment, Trial, averaged_by_method
from krimp_spark.evaluation.scores import CODE_SCORES, NUMBER_SCORES, Scores
from krimp_spark.evaluation.verdict import AIMS, Aim, advice, ranking, warnings
from krimp_spark.report.content import Chart, Section, table
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import column_lines, table_lines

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


def evaluate_outcome(experiment: Experiment, trials: list[Trial]) -> Outcome:
    by_method, truth, completed = averaged_by_method(trials), experiment.truth, experiment.settings.evaluate.completed
    counts = {"rows": truth.profile.n_rows, "rows_evaluated": truth.grid.size}
    metrics = {"scores": by_method, "itemsets": experiment.scorer.itemsets.size}
    design, advised, warned = [], [], []
    if not completed:
        design, advised, warned = [_design_line(experiment)], list(advice(by_method)), list(warnings(by_method))
        metrics["best"] = {aim.key: ranked[0] for aim in AIMS if (ranked := ranking(by_method, aim))}
    tables = _score_tables(by_method, experiment)
    printed = [line for each in tables for line in ("", each.title, *table_lines(each.labels, each.rows, 1))]
    summary = design + printed + ([] if completed else ["", *advised, *warned])
    cautions = [f"{name} has no scores. {why}" for name, why in experiment.failures.items()]
    if not truth.profile.is_whole:
        cautions.append(
            f"Every method was evaluated on one machine, on a sample of {truth.grid.size:,} of the "
            f"{truth.profile.n_rows:,} rows. With all rows they may do better."
        )
    for_page = [sentence.replace("`", '"') for sentence in advised]
    section = Section(
        title="How well the methods refill known values", paragraphs=design + for_page + warned, charts=tables
    )
    findings = [f"Scored {completed}."] if completed else for_page[:1] + warned
    return Outcome(
        summary, counts, metrics, cautions, column_lines({"Not evaluated": truth.left_out}), findings, [section]
    )


def promote_outcome(experiment: Experiment, scores: dict[str, Scores], aim: Aim, is_promoted: bool) -> Outcome:
    figures = "; ".join(f"the {name} model has {aim.wording.format(own[aim.score])}" for name, own in scores.items())
    verdict = f"{'Promoted the candidate' if is_promoted else 'Kept the current model'}: {figures}."
    tables = _score_tables(scores, experiment)
    summary = [*(line for each in tables for line in (*table_lines(each.labels, each.rows, 1), "")), verdict]
    sections = [Section(title="How well each model fills", charts=tables)]
    return Outcome(summary, {}, {"promoted": is_promoted, "scores": scores}, findings=[verdict], sections=sections)


def _design_line(experiment: Experiment) -> str:
    wanted, amputer = experiment.settings.evaluate, experiment.amputer
    how = {"mcar": "completely at random", "block": "in stretches of consecutive rows"}.get(wanted.mechanism)
    if amputer.anchor is not None:
        how = f"at random, depending on {experiment.legend.sources[amputer.anchor]}"
    learned = "the rest" if wanted.protocol == "incomplete" else "undamaged rows, in 10 folds"
    times = "once" if wanted.repeats == 1 else f"{wanted.repeats} times"
    return f"Hid {amputer.rate:.1%} of the cells {how}, {times}. Each method learned from {learned}."


def _score_tables(by_method: dict[str, Scores], experiment: Experiment) -> list[Chart]:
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

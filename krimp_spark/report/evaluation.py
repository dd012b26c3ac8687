"""What `evaluate` and `promote` report."""

from krimp_spark.evaluation.pipeline import Experiment, Trial, averaged_by_method
from krimp_spark.evaluation.scores import CODE_SCORES, NUMBER_SCORES, Scores
from krimp_spark.evaluation.verdict import AIMS, Aim, advice, ranking, warnings
from krimp_spark.report.content import Chart, Section, Topic, bars, table
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import column_lines, counted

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
_CHARTS = {
    "support_error": ("Error in the counts of combinations", "of the rows; less is better", ".3%"),
    "accuracy": ("Categories that were filled rightly", "of those hidden; more is better", ".1%"),
    "relative_mse": ("Squared error in the numbers", "of their variance; less is better", ".1%"),
}


def evaluate_outcome(experiment: Experiment, trials: list[Trial]) -> Outcome:
    by_method, truth, completed = averaged_by_method(trials), experiment.truth, experiment.settings.evaluate.completed
    counts = {"rows": truth.profile.n_rows, "rows_evaluated": truth.grid.size}
    metrics = {"scores": by_method, "itemsets": experiment.scorer.itemsets.size}
    cautions = [f"{name} has no scores. {why}" for name, why in experiment.failures.items()]
    if completed:
        scored = (aim.wording.format(by_method["given"][aim.score]) for aim in AIMS if aim.score in by_method["given"])
        summary, design = [f"Scored {completed}.", *(f"It has {each}." for each in scored)], []
    else:
        summary = [f"Compared {counted(len(by_method), 'method')} on values that were hidden.", *advice(by_method)]
        design, cautions = [_design_line(experiment)], [*warnings(by_method), *cautions]
        metrics["best"] = {aim.key: ranked[0] for aim in AIMS if (ranked := ranking(by_method, aim))}
    if not truth.profile.is_whole:
        summary.append(
            f"They were tried on a sample of {truth.grid.size:,} of the {truth.profile.n_rows:,} rows, "
            "and may do better with all."
        )
    routine, section = column_lines({"Not evaluated": truth.left_out}), scores_section(by_method, experiment, design)
    return Outcome(summary, counts, metrics, cautions, routine, [section])


def promote_outcome(experiment: Experiment, scores: dict[str, Scores], aim: Aim, is_promoted: bool) -> Outcome:
    summary = ["Promoted the candidate." if is_promoted else "Kept the current model."]
    summary += [f"The {name} model has {aim.wording.format(own[aim.score])}." for name, own in scores.items()]
    return Outcome(
        summary, {}, {"promoted": is_promoted, "scores": scores}, sections=[scores_section(scores, experiment, [])]
    )


def scores_section(by_method: dict[str, Scores], experiment: Experiment, about: list[str]) -> Section:
    charts = []
    for aim in AIMS:
        ranked, (title, unit, style) = ranking(by_method, aim), _CHARTS[aim.score]
        charts.append(bars(title, unit, ranked, {title: [by_method[name][aim.score] / 100 for name in ranked]}, style))
    charts += _score_tables(by_method, experiment)
    return Section(topic=Topic.SCORES, title="How did the methods score?", paragraphs=about, charts=charts)


def _design_line(experiment: Experiment) -> str:
    wanted, amputer = experiment.settings.evaluate, experiment.amputer
    how = {"mcar": "completely at random", "block": "in stretches of consecutive rows"}.get(wanted.mechanism)
    if amputer.anchor is not None:
        how = f"at random, depending on {experiment.legend.sources[amputer.anchor]}"
    learned = "the rest" if wanted.protocol == "incomplete" else "undamaged rows, in 10 folds"
    times = "once" if wanted.repeats == 1 else f"{wanted.repeats} times"
    return f"{amputer.rate:.1%} of the cells were hidden {how}, {times}. Each method learned from {learned}."


def _score_tables(by_method: dict[str, Scores], experiment: Experiment) -> list[Chart]:
    scorer, tables = experiment.scorer, []
    titles = {
        CODE_SCORES: f"All scores for categories and sets. Delta is the share of {scorer.itemsets.size:,} closed "
        f"itemsets whose support is off by over {scorer.epsilon:g}% of the rows.",
        NUMBER_SCORES: "All scores for numbers",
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

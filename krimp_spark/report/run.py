"""What `run` reports: the log's story, with what the later stages did folded away among the diagnostics."""

from collections.abc import Mapping, Sequence

from krimp_spark.report.content import Section, Topic
from krimp_spark.report.outcome import Outcome

_OF_A_LOG = Topic.TIMELINE, Topic.FIGURES, Topic.BACKTEST, Topic.LINES, Topic.PATTERNS


def run_outcome(
    stages: Mapping[str, Outcome], skipped: Sequence[str], resumed: Sequence[str], sessions: str
) -> Outcome:
    """`skipped` says why each missing stage is missing, and `sessions` is the folder of the sessions to use."""
    logs = stages["sessionise"]
    lead = stages.get("repair", logs)
    whole = Outcome(list(lead.summary), dict(logs.counts), logs.metrics | {"resumed": resumed}, tiles=lead.tiles)
    for name, outcome in stages.items():
        is_own = outcome is lead  # both stages of logs draw the timeline, and the later one stands
        whole.sections += [_placed(each, name) for each in outcome.sections if is_own or each.topic != Topic.TIMELINE]
        is_pressing = name != "mcmc"  # its notes on the dwell that it leaves out call for no action
        whole.cautions += outcome.cautions if is_pressing else []
        whole.routine_notes += outcome.routine_notes if is_pressing else outcome.notes
        # The names of impute's figures are the top level's; those of the other stages would clash with them.
        if outcome is not logs:
            whole.counts |= outcome.counts if name == "impute" else {name: outcome.counts}
            whole.metrics |= outcome.metrics if name == "impute" else {name: outcome.metrics}
    whole.cautions = list(dict.fromkeys([*skipped, *whole.cautions]))
    whole.routine_notes += [f"These stages were taken over from an earlier run: {', '.join(resumed)}."] * bool(resumed)
    whole.summary += stages["impute"].summary[:1] if whole.counts.get("filled") else []
    figures = ", and the daily figures in repair/traffic" * ("repair" in stages)
    whole.summary.append(f"The sessions to use are in {sessions}{figures}.")
    return whole


def _placed(section: Section, stage: str) -> Section:
    if section.topic == Topic.PATTERNS:
        return section.model_copy(update={"title": "Which pages go together?"})
    if section.topic in _OF_A_LOG:
        return section
    return section.model_copy(update={"topic": Topic.DIAGNOSTICS, "title": f"{stage}: {section.title}"})

"""What the scores recommend."""

from collections.abc import Iterator
from typing import NamedTuple

from krimp_spark.evaluation.methods import METHODS
from krimp_spark.evaluation.scores import Scores

_LEAST_COVERAGE = 90
_LEAST_GAIN = 0.05  # over the column's mean, as a share of its squared error


class Aim(NamedTuple):
    """Something that a user may want of an imputer, and the score that measures it."""

    key: str
    purpose: str
    score: str
    sign: int  # 1 if lower is better
    wording: str


AIMS = (
    Aim("counts", "For true counts", "support_error", 1, "a support error of {:.3f}% of the rows"),
    Aim("cells", "For the most right cells", "accuracy", -1, "{:.1f}% of the cells right"),
    Aim("numbers", "For numbers", "relative_mse", 1, "a squared error of {:.1f}% of the variance"),
)


def _command(name: str) -> str:
    return METHODS[name].command if name in METHODS else "impute --model"


def ranking(by_method: dict[str, Scores], aim: Aim) -> list[str]:
    scored = [name for name, scores in by_method.items() if aim.score in scores]
    return sorted(scored, key=lambda name: (aim.sign * by_method[name][aim.score], not _command(name)))


def advice(by_method: dict[str, Scores]) -> Iterator[str]:
    """Say which method to use for each aim."""
    for aim in AIMS:
        if aim.key == "numbers" and _is_unpredictable(by_method):
            yield "The other columns do not predict the numbers: no method does much better than each column's mean."
        elif ranked := ranking(by_method, aim):
            ours = next((name for name in ranked if _command(name)), None)
            said = {name: aim.wording.format(by_method[name][aim.score]) for name in ranked}
            if ours == ranked[0]:
                runner_up = f"; {ranked[1]} is next, with {said[ranked[1]]}" if ranked[1:] else ""
                yield f"{aim.purpose}, use `{_command(ours)}`: it has {said[ours]}{runner_up}."
            else:
                beside = f"; `{_command(ours)}` has {said[ours]}" if ours else ""
                yield f"{aim.purpose}, the baseline {ranked[0]} does best, with {said[ranked[0]]}{beside}."


def warnings(by_method: dict[str, Scores]) -> Iterator[str]:
    if (mcmc := by_method.get("mcmc")) and mcmc["coverage"] < _LEAST_COVERAGE:
        yield f"Do not trust mcmc's 95% intervals here: they held only {mcmc['coverage']:.0f}% of the hidden numbers."


def _is_unpredictable(by_method: dict[str, Scores]) -> bool:
    errors = {name: scores["relative_mse"] for name, scores in by_method.items() if "relative_mse" in scores}
    return {"mean", "mcmc"} <= errors.keys() and min(errors.values()) > (1 - _LEAST_GAIN) * errors["mean"]

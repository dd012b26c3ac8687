"""Every method that can be evaluated, by name."""

from functools import partial
from typing import NamedTuple

from krimp_spark.evaluation import baselines
from krimp_spark.evaluation.grid import Legend
from krimp_spark.evaluation.imputers import by_impute, by_mcmc, by_stored_model
from krimp_spark.evaluation.structural_em import structural_em
from krimp_spark.evaluation.task import Imputer
from krimp_spark.impute.model_files import TableModel


class Method(NamedTuple):
    impute: Imputer
    fills_codes: bool
    fills_numbers: bool
    command: str = ""  # what runs it on the whole table; none for a baseline

    def applies_to(self, legend: Legend) -> bool:
        return (self.fills_codes and len(legend.sizes) > 0) or (self.fills_numbers and len(legend.fields) > 0)


METHODS = {
    "random": Method(baselines.random, True, True),
    "mode": Method(baselines.mode, True, False),
    "mean": Method(baselines.mean, False, True),
    "distribution": Method(baselines.distribution, True, True),
    "tree": Method(baselines.tree, True, True),
    "tukey": Method(baselines.tukey, False, True),
    "huber": Method(baselines.huber, False, True),
    "andrews": Method(baselines.andrews, False, True),
    "sem": Method(structural_em, True, False),
    **{
        name: Method(partial(by_impute, method=name), True, False, f"impute --method {name}")
        for name in ("sc", "kc", "km")
    },
    "weighted": Method(partial(by_impute, method="weighted"), True, True, "impute"),
    "mcmc": Method(by_mcmc, False, True, "mcmc"),
}


def stored_model(model: TableModel) -> Method:
    return Method(partial(by_stored_model, model=model), True, True, "impute --model")

"""Running chains until they agree: on the driver from all rows condensed, or on shards whose draws are averaged."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import TooLittleData
from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.mcmc.diagnostics import diagnose
from krimp_spark.mcmc.layout import Layout
from krimp_spark.mcmc.normal import Parameters, Patterns, completed, hole_spreads
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.mcmc.structure import Chain, Structure
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import log
from krimp_spark.tables.numbers import Field

CHAINS, DRAWS = 4, 100  # draws a chain, evenly spaced, that a round is judged on
RHAT, EFFECTIVE_DRAWS = 1.05, 100
_PROBES, _TRACES = 3, 4
_THREADED_CELLS = 30_000  # with fewer, a step is mostly Python, and threads only wait for each other


class Probes(NamedTuple):
    """A few holes in each column. Convergence is judged on what is predicted for them, and on how surely."""

    patterns: Patterns
    design: Floats
    values: Floats
    columns: Ints

    @classmethod
    def of(cls, design: Floats, values: Floats) -> Probes:
        """Where a column has too few holes, some are made."""
        rows = np.argsort(~np.isnan(values), axis=0, kind="stable")[:_PROBES].ravel()
        columns = np.arange(len(rows)) % values.shape[1]
        values = values[rows]
        values[np.arange(len(rows)), columns] = np.nan
        return cls(Patterns.of(values), design[rows], values, columns)

    def measure(self, parameters: Parameters) -> Floats:
        """Quantity `i` concerns column `i % width`."""
        predicted = completed(parameters, self.patterns, self.design, self.values)
        variances = hole_spreads(parameters, self.patterns)[self.patterns.of_row[: predicted.shape[1]]].diagonal() ** 2
        least = 1 / parameters.precision.diagonal()  # rounding takes a collinear column below it
        return np.append(predicted[np.arange(len(predicted)), self.columns], np.maximum(variances, least))


class Round(NamedTuple):
    """A stretch of every chain. Each part is linear in the draws, so shards' rounds can be averaged."""

    traces: Floats  # [chain, draw, quantity]
    coefficients: Floats  # the posterior mean, and then the draws that are kept
    covariances: Floats

    def plus(self, other: Round) -> Round:
        return Round(*map(np.add, self, other, strict=True))


class Posterior(NamedTuple):
    mean: Parameters
    draws: list[Parameters]
    rhat: float  # the worst
    effective_draws: float
    steps: int  # of each chain, in the last round
    traces: Mapping[str, Floats]  # [chain, draw] of those quantities that agree least; not stored


class ChainRunner(NamedTuple):
    probes: Probes
    layout: Layout
    structure: Structure
    n_kept: int
    seed: int

    def statistics_of(self, batch: pa.RecordBatch) -> SufficientStatistics:
        """In the order of their keys, so that the draws do not depend on how the rows arrived."""
        in_order = batch.take(np.argsort(row_keys(batch, self.seed)))
        return self.structure.statistics_of(np.hstack(self.layout.encode(in_order)))

    def shared(self, data: SufficientStatistics) -> Callable[[int], Round]:
        chains = self._chains(data, 1.0, [self.seed])
        threads = CHAINS if self.structure.rank or data.rows.size > _THREADED_CELLS else 1
        return lambda spacing: self._round(chains, spacing, threads)

    def per_shard(
        self, blocks: Partitions[tuple[int, pa.RecordBatch]], n_shards: int, n_run: int
    ) -> Callable[[int], Round]:
        """Consensus Monte Carlo on the first `n_run` shards. They are random, so their posteriors weigh alike."""

        def run(spacing: int) -> Round:
            def on_shard(shard: tuple[int, pa.RecordBatch]) -> Round | None:
                if shard[0] >= n_run:
                    return None
                data = self.statistics_of(shard[1])
                return self._round(self._chains(data, 1 / n_shards, [self.seed, shard[0]]), spacing, threads=1)

            total = blocks.map(on_shard).reduce(lambda one, other: one.plus(other) if one and other else one or other)
            assert total
            return Round(*(part / n_run for part in total))

        return run

    def _chains(self, data: SufficientStatistics, prior_share: float, seed: list[int]) -> list[Chain]:
        return list(map(self.structure.chain_on(data, prior_share), np.random.default_rng(seed).spawn(CHAINS)))

    def _round(self, chains: list[Chain], spacing: int, threads: int) -> Round:
        """A burn-in of half the draws comes first. Those kept are as far apart as can be, from each chain in turn."""
        n_each = -(-self.n_kept // CHAINS)

        def run(chain: Chain) -> tuple[Floats, Parameters, list[Parameters]]:
            kept: list[Parameters] = []
            trace, total = [], Parameters(np.zeros(()), np.zeros(()))
            steps = islice(chain, DRAWS // 2 * spacing, (DRAWS // 2 + DRAWS) * spacing)
            for number, draw in enumerate(steps, 1):
                total = Parameters(*map(np.add, total, draw, strict=True))
                if number % spacing == 0:
                    trace.append(self.probes.measure(draw))
                if number * n_each // (DRAWS * spacing) > len(kept):
                    kept.append(draw)
            return np.array(trace), total, kept

        with ThreadPoolExecutor(threads) as pool:
            traces, totals, kept = zip(*pool.map(run, chains), strict=True)
        mean = Parameters(*(np.mean(parts, axis=0) / (DRAWS * spacing) for parts in zip(*totals, strict=True)))
        draws = [draw for turn in zip(*kept, strict=True) for draw in turn][: self.n_kept]
        return Round(np.array(traces), *map(np.array, zip(mean, *draws, strict=True)))


def converged(
    run: Callable[[int], Round], fields: list[Field], n_kept: int, max_steps: int, least_steps: int = 0
) -> Posterior:
    """Run ever longer rounds, until one holds enough independent draws."""
    needed = max(EFFECTIVE_DRAWS, min(n_kept, CHAINS * DRAWS / 2))
    spacing, widest = max(-(-n_kept // (CHAINS * DRAWS)), least_steps // DRAWS), max_steps // DRAWS
    while True:
        traces, coefficients, covariances = run(spacing)
        rhats, sizes = diagnose(traces)
        state = f"after {DRAWS * spacing:,} steps, R-hat is {rhats.max():.2f} and {sizes.min():.0f} draws are effective"
        log.debug(f"MCMC: {state}")
        if rhats.max() <= RHAT and sizes.min() >= needed:
            mean, *draws = map(Parameters, coefficients, covariances, strict=True)
            worst = {_title(at, fields): traces[..., at] for at in np.argsort(-rhats)[:_TRACES].tolist()}
            return Posterior(mean, draws, float(rhats.max()), float(sizes.min()), DRAWS * spacing, worst)
        if spacing >= widest:
            raise TooLittleData(
                f"The chains did not converge on column '{fields[sizes.argmin() % len(fields)]}': {state}, where "
                f"{RHAT} and {needed:.0f} are needed. The data say too little about it. Raise mcmc.max_steps, "
                "or leave it out by table.ignore or, for a map's key, by mcmc.max_keys."
            )
        spacing = min(widest, int(spacing * np.clip(2 * needed / sizes.min(), 2, 4)))


def _title(quantity: int, fields: list[Field]) -> str:
    probe, column = divmod(quantity, len(fields))
    subject = f"the prediction for hole {probe + 1}" if probe < _PROBES else "the variance of hole 1"
    return f"{fields[column]}: {subject}"

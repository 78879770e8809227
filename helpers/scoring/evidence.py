"""Each image's projection on the mean gradient: all that the tests and intervals need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from helpers.messages import check_choice, progress
from helpers.randomness import Stream
from helpers.scoring.statistics import ALPHA, MAX_PLAIN_TESTS, N_PERMUTATIONS, SMALL_P, TwoSamples, holm


@dataclass(frozen=True)
class Evidence:
    """`projections` is (images, columns), a column a target and layer. The mappings pick a concept's rows."""

    projections: np.ndarray
    columns: list[tuple[str | int, str]]
    groups: np.ndarray
    members: dict[str, np.ndarray]
    reference: dict[str, np.ndarray]
    seed: int

    def tests(self) -> pd.DataFrame:
        """Each concept against its reference images."""
        n_tests = len(self.members) * len(self.columns)
        tables = []
        with progress("Permutation tests", len(self.members), "concept") as bar:
            for name, rows in self.members.items():
                tables.append(self._test(rows, self.reference[name], n_tests).assign(concept=name))
                bar.update()
        return _corrected(pd.concat(tables, ignore_index=True))

    def compare(self, concept: str, other: str) -> pd.DataFrame:
        for name in (concept, other):
            check_choice("concept", name, self.members)
        if concept == other:
            raise ValueError(f"Compare two different concepts, not {concept!r} with itself.")
        first, second = sorted([concept, other])  # so that either order draws the same permutations
        a, b = self.members[first], self.members[second]
        scale = self.projections[np.union1d(self.reference[first], self.reference[second])].std(0, ddof=1, dtype=float)
        table = self._test(a[~np.isin(a, b)], b[~np.isin(b, a)], len(self.columns), scale)
        if first != concept:
            table = table.assign(effect=-table.effect, effect_low=-table.effect_high, effect_high=-table.effect_low)
        table.insert(1, "concept", concept)
        table.insert(2, "other", other)
        return _corrected(table.drop(columns=["n_concept", "n_random", "testable"]))

    def _test(
        self, first: np.ndarray, second: np.ndarray, n_tests: int, scale: np.ndarray | None = None
    ) -> pd.DataFrame:
        if not len(first) + len(second):
            raise ValueError("The two concepts hold the same images, so there is nothing to compare.")
        samples = TwoSamples.of(self.projections, self.groups, first, second)
        effect, low, high = samples.effect(np.random.default_rng([self.seed, Stream.BOOTSTRAP]), scale)
        p_value = samples.p_value(N_PERMUTATIONS, (self.seed, Stream.PERMUTATIONS))
        if n_tests > MAX_PLAIN_TESTS:
            for i in np.flatnonzero(p_value <= SMALL_P):
                rng = np.random.default_rng([self.seed, Stream.PERMUTATIONS, 1])
                p_value[i] = samples.small_p_value(int(i), 2 * N_PERMUTATIONS, rng)
        n_concept, n_random = samples.counts.sum(1).astype(int)
        table = pd.DataFrame(self.columns, columns=["target", "layer"])
        table = table.assign(effect=effect, effect_low=low, effect_high=high, p_value=p_value)
        return table.assign(n_concept=n_concept, n_random=n_random, testable=samples.testable)

    def to_json(self) -> dict[str, Any]:
        def lists(arrays: dict[str, np.ndarray]) -> dict[str, list[int]]:
            return {name: rows.tolist() for name, rows in arrays.items()}

        arrays = {"projections": self.projections.tolist(), "groups": self.groups.tolist()}
        return vars(self) | arrays | {"members": lists(self.members), "reference": lists(self.reference)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Evidence":
        members, reference = (
            {k: np.array(v, int) for k, v in content[key].items()} for key in ("members", "reference")
        )
        columns = [(target, layer) for target, layer in content["columns"]]
        return cls(
            np.array(content["projections"]), columns, np.array(content["groups"]), members, reference, content["seed"]
        )


def _corrected(table: pd.DataFrame) -> pd.DataFrame:
    adjusted = holm(table.p_value.to_numpy())
    return table.assign(p_adjusted=adjusted, significant=adjusted < ALPHA)

"""The paper's claims and their verdicts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from vecbook import formatting
from vecstudy.metrics import verdicts
from vecstudy.metrics.intervals import Effect


@dataclass
class Claim:
    text: str
    expect: str  # the expected effect in every part: "rise", "fall", "no change", "no rise" or "no fall"
    parts: dict[str, Effect]

    @property
    def verdicts(self) -> dict[str, str]:
        return {name: verdicts.get_verdict(effect, self.expect) for name, effect in self.parts.items()}

    @property
    def verdict(self) -> str:
        return verdicts.combine_verdicts(self.verdicts.values())

    @property
    def reason(self) -> str:
        """The number of parts that hold, and the part whose estimate is least favorable to the paper."""
        if not self.parts:
            return "These parameters leave nothing to compare."
        part_verdicts, verdict = self.verdicts, verdicts.NO_EFFECT if self.verdict == verdicts.PARTLY else self.verdict
        to_discrepancy: Any = {"rise": np.negative, "no fall": np.negative, "no change": np.abs}.get(
            self.expect, np.positive
        )
        deciding_parts = [name for name in part_verdicts if part_verdicts[name] == verdict]
        name = max(self.parts, key=lambda name: np.nan_to_num(to_discrepancy(self.parts[name].value), nan=-np.inf))
        effect, holding_count = self.parts[name], list(part_verdicts.values()).count(verdicts.HOLDS)
        count_text = (
            f"{holding_count} of {len(part_verdicts)} parts hold." if holding_count and len(part_verdicts) > 1 else ""
        )
        example_text = f"{'Least favourable estimate: ' * (len(part_verdicts) > 1)}{name}: {effect}."
        if verdict == verdicts.UNTESTED:
            suffix = " and others" * (len(deciding_parts) > 3)
            example_text = f"Too few runs for an interval: {'; '.join(deciding_parts[:3])}{suffix}."
        return " ".join(
            filter(
                None, [count_text, example_text, self._describe_unlearned_factors(), self._describe_required_splits()]
            )
        )

    def _describe_unlearned_factors(self) -> str:
        factor_names = dict.fromkeys(
            formatting.format_factor(name) for effect in self.parts.values() for name in effect.unlearned
        )
        return f"Some models miss {formatting.join_with_and(factor_names, 'or')}." if factor_names else ""

    def _describe_required_splits(self) -> str:
        if self.verdict != verdicts.INCONCLUSIVE:
            return ""
        if split_count := verdicts.estimate_required_splits(self.parts.values(), self.expect):
            return f"At these effects, about {split_count} splits would decide the open parts."
        return f"At these effects, no feasible number of splits (up to {verdicts.MAX_FEASIBLE_SPLITS}) would decide it."


@dataclass
class Claims:
    """The paper's claims about one figure, evaluated on `runs`."""

    figure: str
    runs: pd.DataFrame
    claims: list[Claim] = field(default_factory=list)
    chapter: str = ""  # set by `summary.collect_chapters`

    def add_claim(self, text: str, expect: str, parts: dict[str, Effect]) -> None:
        self.claims.append(Claim(text, expect, parts))

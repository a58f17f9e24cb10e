"""Compute the scores of a run's record from its inference outputs. This stage runs on one CPU core."""

import functools
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecstudy.metrics import readouts, scores, unit_probes
from vecstudy.metrics.inference import LABEL_COUNTS, InferenceOutputs
from vecstudy.metrics.protocol import PROTOCOLS, SCORES, EvaluationConfig
from vecstudy.metrics.scores import LabeledCodes
from vecstudy.profiles import PROFILES
from vecstudy.serialization import to_json_compatible
from vecstudy.spec import Record, Spec

Scores = dict[str, Any]
READOUT_SCORES = ("r2", "acc", "r2_per_factor", "acc_per_factor")


@dataclass
class Scorer:
    """Scores one run's codes, at the final step or at an earlier milestone."""

    spec: Spec
    outputs: InferenceOutputs

    def __post_init__(self) -> None:
        self.full_config, self.one_fold_config = PROTOCOLS[self.spec.protocol]
        self.averaging_masks = scores.make_averaging_masks(self.outputs.factor_names, self.outputs.regressed)

    def score_readout(
        self,
        train: LabeledCodes,
        test: LabeledCodes,
        protocol: EvaluationConfig,
        readout: readouts.Readout = readouts.predict_linear,
        classify_all_factors: bool = False,
    ) -> Scores:
        """Return R2 and ACC on `test`, with all of `train` as the labeled rows."""
        train_factors = self.outputs.train_factors
        return scores.compute_readout_scores(
            train, test, train_factors, self.averaging_masks, protocol, readout, classify_all_factors
        )

    def score_all(
        self, train: LabeledCodes, test: LabeledCodes, protocol: EvaluationConfig, classify_all_factors: bool = False
    ) -> Scores:
        """Return the disentanglement, whole-unit and readout scores, with `spec.labels` labeled rows of `train`."""
        result = scores.compute_disentanglement_scores(test, protocol) | scores.compute_unit_scores(test, protocol)
        return result | self.score_readout(
            train[: self.spec.labels], test, protocol, classify_all_factors=classify_all_factors
        )

    def score_rescaled(self, test: LabeledCodes) -> Scores:
        """Return the two scale-dependent scores, after scaling `test` so that the highest unit variance is 1."""
        if scores.get_undefined_reason(test.factors):
            return {}
        z = unit_probes.compute_first_components(test.codes)[0]
        return scores.compute_classifier_scores(
            z / max(z.std(0).max(), np.float32(1e-30)), test.factors, self.full_config
        )

    def score_other_readouts(self) -> dict[str, Scores]:
        """Return the record entries "paper_grid", "nonlinear" and, for a scalar code, "spline"."""
        train, test = self.outputs.train[: self.spec.labels], self.outputs.test
        paper_readout = functools.partial(readouts.predict_linear, paper_grid=True)
        entries = {
            "paper_grid": self.score_readout(train, test, self.full_config, paper_readout, classify_all_factors=True),
            "nonlinear": self.score_readout(train, test, self.full_config, readouts.predict_extra_trees),
        }
        if test.codes.shape[2] == 1:
            entries["spline"] = self.score_readout(
                train, test, self.full_config, readouts.predict_splines, classify_all_factors=True
            )
        return entries

    def score_label_counts(self, final_scores: Scores) -> dict[str, Scores]:
        """Return the readout scores by label count. `final_scores` supplies those for `spec.labels`."""
        train, test = self.outputs.train, self.outputs.test
        scores_by_label_count = {self.spec.labels: final_scores}
        for label_count in LABEL_COUNTS:
            if label_count != self.spec.labels and label_count <= len(train):
                scores_by_label_count[label_count] = self.score_readout(
                    train[:label_count], test, self.one_fold_config if label_count > 1000 else self.full_config
                )
        return {
            str(label_count): {name: result[name] for name in READOUT_SCORES}
            for label_count, result in scores_by_label_count.items()
        }

    def score_curve(self, final_scores: Scores) -> list[Scores]:
        """Return the summary scores of each milestone with finite codes, followed by those of the final step."""
        curve = []
        for step, (train, test) in self.outputs.milestone_codes.items():
            compute_scores = (
                self.score_readout if step and PROFILES[self.spec.profile].has_reduced_curves else self.score_all
            )
            if train.is_finite and test.is_finite:
                curve.append(
                    {"step": step}
                    | _select_summary_scores(
                        compute_scores(train, test, self.one_fold_config if step else self.full_config)
                    )
                )
        return [*curve, {"step": self.spec.steps} | _select_summary_scores(final_scores)] if self.spec.steps else curve


def _select_summary_scores(result: Scores) -> Scores:
    return {name: result.get(name) for name in (*SCORES, "unit_dci", *READOUT_SCORES)}


def add_scores(record: Record, outputs: InferenceOutputs) -> Record:
    """Return `record` with every score that the book may need, since most shipped runs have no stored weights."""
    start_time, scorer = time.time(), Scorer(Spec(**record["spec"]), outputs)
    if not outputs.has_finite_codes:
        return record | {"status": "failed", "failure": "The codes are not finite."}
    final_scores = scorer.score_all(outputs.train, outputs.test, scorer.full_config, classify_all_factors=True)
    details = {
        "scores": {name: final_scores[name] for name in SCORES},
        "undefined": scores.get_undefined_reason(outputs.test.factors),
        "factor_names": outputs.factor_names,
        "regressed": outputs.regressed,
        "excluded_test_rows": outputs.excluded_row_count,
        **{key: value for key, value in final_scores.items() if key not in SCORES},
        "swap": None if outputs.swap_matrix is None else scores.compute_scaled_disentanglement(outputs.swap_matrix),
        "swap_matrix": outputs.swap_matrix,
        "rescaled": scorer.score_rescaled(outputs.test),
        "labels": scorer.score_label_counts(final_scores),
        **scorer.score_other_readouts(),
        "reconstruction": outputs.reconstruction,
        "curve": scorer.score_curve(final_scores),
    }
    return (
        record
        | to_json_compatible(details, 5)
        | {"seconds": record["seconds"] | {"score": round(time.time() - start_time, 2)}}
    )

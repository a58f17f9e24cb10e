"""Multinomial logistic regression, batched over all folds and penalties.

The objective is scikit-learn's. One batched L-BFGS solves every problem in the basis of the inputs' principal axes,
where a diagonal preconditioner corrects their ill-conditioning.
"""

import numpy as np
import torch
from torch import Tensor

from vecstudy.metrics.protocol import EvaluationConfig

HISTORY_SIZE = 8


def assign_stratified_folds(labels: Tensor) -> Tensor:
    """Return each row's fold index, 0 to 4, assigned round-robin within each class of `labels` [n]."""
    return labels.argsort(stable=True).argsort() % 5


def solve_lbfgs(
    x: Tensor, labels: Tensor, row_masks: Tensor, c_values: Tensor, tolerance: float, max_iterations: int
) -> Tensor:
    """Return weights [problems, classes, d] that predict `labels` [n] from `x` [n, d].

    The last column of `x` is the constant of the unpenalized intercept. Problem p is fitted on the rows where
    `row_masks[p]` is 1, with scikit-learn's C equal to `c_values[p]`. It stops once the predicted decrease of its loss
    is at most `tolerance` times the loss.
    """
    target = torch.nn.functional.one_hot(labels).T.to(x.dtype)  # [classes, n]
    class_count, second_moments = len(target), x.square().mean(0)
    # For two classes scikit-learn fits a single logit, which is equivalent to two logits with twice the penalty.
    penalty = ((2 if class_count == 2 else 1) / c_values[:, None, None]).repeat(1, 1, x.shape[1])
    penalty[..., -1] = 0

    def compute_inner_product(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    def evaluate_objective(w: Tensor, row_masks: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, its gradient, and the inverse of an estimate of the Hessian's diagonal."""
        logits = w @ x.T  # [problems, classes, n]
        logits -= logits.amax(1, keepdim=True)
        target_logits = logits.gather(1, labels.expand(len(w), 1, -1))
        p = logits.clamp_(min=-50).exp_()
        normalizer = p.sum(1, keepdim=True)
        residual = p.mul_(row_masks / normalizer).addcmul_(target, row_masks, value=-1)
        penalty_gradient, nll = penalty * w, normalizer.log() - target_logits
        curvature = compute_inner_product(row_masks, 1 - (-nll).exp()) / class_count + 1e-9
        return (
            compute_inner_product(row_masks, nll) + 0.5 * compute_inner_product(penalty_gradient, w),
            residual @ x + penalty_gradient,
            1 / (curvature * second_moments + penalty),
        )

    solution = x.new_zeros(len(c_values), class_count, x.shape[1])
    active_indices, w, row_masks = (
        torch.arange(len(c_values), device=x.device),
        solution.clone(),
        row_masks[:, None].to(x.dtype),
    )
    loss, gradient, preconditioner = evaluate_objective(w, row_masks, penalty)
    step_size, hessian_scale = torch.ones_like(loss), torch.ones_like(loss)
    history: list[tuple[Tensor, ...]] = []  # (weight change, gradient change, 1 / their inner product)

    for _ in range(max_iterations):
        direction, alphas = -gradient, []
        for s, y, rho in reversed(history):
            alphas.append(rho * compute_inner_product(s, direction))
            direction.addcmul_(y, alphas[-1], value=-1)
        direction *= hessian_scale * preconditioner
        for (s, y, rho), alpha in zip(history, reversed(alphas), strict=True):
            direction.addcmul_(s, alpha - rho * compute_inner_product(y, direction))
        slope = compute_inner_product(gradient, direction)

        is_active = ((-slope > tolerance * loss) & (step_size > 1e-6)).flatten()
        if (active_count := int(is_active.sum())) == 0:
            break
        if active_count <= 0.8 * len(active_indices):  # remove finished problems from the batch
            solution[active_indices] = w
            state = (
                active_indices,
                w,
                row_masks,
                penalty,
                loss,
                gradient,
                preconditioner,
                step_size,
                hessian_scale,
                direction,
                slope,
            )
            (
                active_indices,
                w,
                row_masks,
                penalty,
                loss,
                gradient,
                preconditioner,
                step_size,
                hessian_scale,
                direction,
                slope,
            ) = (t[is_active] for t in state)
            history = [tuple(t[is_active] for t in entry) for entry in history]

        # One line search trial per iteration. If it fails the Armijo test, keep the weights and halve the step size.
        s = step_size * direction
        new_loss, new_gradient, new_preconditioner = evaluate_objective(w + s, row_masks, penalty)
        is_accepted = new_loss <= loss + 1e-4 * step_size * slope
        y = new_gradient - gradient
        sy = compute_inner_product(s, y)
        has_curvature = sy > 1e-30
        history = [*history[1 - HISTORY_SIZE :], (s, y, torch.where(has_curvature, 1 / sy, 0))]
        w, loss = w + is_accepted * s, torch.where(is_accepted, new_loss, loss)
        gradient, preconditioner = (
            torch.where(is_accepted, new_gradient, gradient),
            torch.where(is_accepted, new_preconditioner, preconditioner),
        )
        hessian_scale = torch.where(has_curvature, sy / compute_inner_product(y, preconditioner * y), hessian_scale)
        step_size = torch.where(is_accepted, 1, step_size / 2)
    solution[active_indices] = w
    return solution


def fit_logistic_cv(
    x: Tensor, labels: Tensor, c_values: np.ndarray, protocol: EvaluationConfig
) -> tuple[Tensor, float]:
    """Select C from `c_values` by cross-validated accuracy and refit. Return weights [classes, d] and that C."""
    c_grid = torch.tensor(np.sort(c_values), device=x.device)
    is_held_out = (
        assign_stratified_folds(labels) == torch.arange(protocol.fold_count, device=x.device)[:, None]
    )  # [folds, n]
    x_float32 = x.float()
    w = solve_lbfgs(
        x_float32,
        labels,
        (~is_held_out).repeat(len(c_grid), 1),
        c_grid.repeat_interleave(len(is_held_out)).float(),
        1e-3,
        protocol.max_iterations,
    )
    is_correct = ((w @ x_float32.T).max(1).indices == labels).unflatten(0, (len(c_grid), -1))
    best_c = c_grid[(is_correct & is_held_out).sum((1, 2)).argmax()]
    return solve_lbfgs(x, labels, torch.ones_like(is_held_out[:1]), best_c[None], 1e-7, protocol.max_iterations)[
        0
    ], float(best_c)

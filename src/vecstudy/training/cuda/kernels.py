"""Triton kernels for K runs at once: stride-2 convolutions, and Adam fused with a weight gradient.

Activations are [K, B, H, W, C]. A convolution maps `high_res` (C_HIGH channels) to `low_res` (C_LOW channels, half
the resolution), and its transpose does the reverse. Weights are float32 [K, C_LOW, KS, KS, C_HIGH], where the kernel
size KS is 4 (padding 1) or 2. Three implicit matrix products compute the convolution, its transpose and all their
gradients. Channel counts are powers of two, at least 4.
"""

import triton
import triton.language as tl
from torch import Tensor

IMAGE_CHANNELS = 4  # RGB, padded with one zero channel


@triton.jit
def _load_patch_rows(high_res, m, ky, M, H: tl.constexpr, C_HIGH: tl.constexpr, KS: tl.constexpr):
    """Load kernel row `ky` of the patches of the low-resolution pixels `m`: KS * C_HIGH contiguous values each."""
    PAD: tl.constexpr = KS // 2 - 1
    ox, oy, b = m % H, (m // H) % H, m // (H * H)
    y = 2 * oy + ky - PAD
    col = (2 * ox[:, None] - PAD) * C_HIGH + tl.arange(0, KS * C_HIGH)[None, :]
    in_bounds = ((m < M) & (y >= 0) & (y < 2 * H))[:, None] & (col >= 0) & (col < 2 * H * C_HIGH)
    return tl.load(high_res + ((b * 2 * H + y) * 2 * H * C_HIGH)[:, None] + col, mask=in_bounds, other=0.0)


@triton.jit
def _apply_epilogue(acc, output, offsets, in_bounds, bias, channel, mask, RELU: tl.constexpr):
    """Store `acc`, after the bias and ReLU (forward pass) or the preceding ReLU's mask (backward pass)."""
    if bias is not None:
        acc += tl.load(bias + channel)[None, :]
    if RELU:
        acc = tl.maximum(acc, 0.0, propagate_nan=tl.PropagateNan.ALL)
    if mask is not None:
        acc = tl.where(tl.load(mask + offsets, mask=in_bounds, other=0.0) > 0, acc, 0.0)
    tl.store(output + offsets, acc.to(output.dtype.element_ty), mask=in_bounds)


@triton.jit
def _conv2d_kernel(
    high_res,
    w,
    bias,
    mask,
    output,
    M,
    H: tl.constexpr,
    C_HIGH: tl.constexpr,
    C_LOW: tl.constexpr,
    KS: tl.constexpr,
    RELU: tl.constexpr,
    BM: tl.constexpr,
):
    k = tl.program_id(1).to(tl.int64)
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    r, n = tl.arange(0, KS * C_HIGH), tl.arange(0, C_LOW)
    acc = tl.zeros((BM, C_LOW), tl.float32)
    for ky in range(KS):
        a = _load_patch_rows(high_res + k * M * 4 * C_HIGH, m, ky, M, H, C_HIGH, KS)
        acc += tl.dot(a, tl.load(w + ((k * C_LOW + n[None, :]) * KS + ky) * KS * C_HIGH + r[:, None]).to(a.dtype))
    _apply_epilogue(
        acc, output, (k * M + m[:, None]) * C_LOW + n[None, :], (m < M)[:, None], bias, k * C_LOW + n, mask, RELU
    )


@triton.jit
def _conv_transpose2d_kernel(
    low_res,
    w,
    bias,
    mask,
    output,
    B,
    H: tl.constexpr,
    C_HIGH: tl.constexpr,
    C_LOW: tl.constexpr,
    KS: tl.constexpr,
    RELU: tl.constexpr,
    BM: tl.constexpr,
):
    """Each matrix row is one 2x2 output block, shifted by the padding, which reads TAPS x TAPS input pixels."""
    TAPS: tl.constexpr = KS // 2
    GRID_SIZE: tl.constexpr = H + TAPS - 1
    k = tl.program_id(1).to(tl.int64)
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    j, i, b = m % GRID_SIZE, (m // GRID_SIZE) % GRID_SIZE, m // (GRID_SIZE * GRID_SIZE)
    s, n = tl.arange(0, C_LOW), tl.arange(0, 4 * C_HIGH)
    py, pc = n // (2 * C_HIGH), n % (2 * C_HIGH)
    acc = tl.zeros((BM, 4 * C_HIGH), tl.float32)
    for t in range(TAPS * TAPS):
        iy, ix = i - t // TAPS, j - t % TAPS
        in_bounds = (b < B) & (iy >= 0) & (iy < H) & (ix >= 0) & (ix < H)
        a = tl.load(
            low_res + k * B * H * H * C_LOW + (((b * H + iy) * H + ix) * C_LOW)[:, None] + s[None, :],
            mask=in_bounds[:, None],
            other=0.0,
        )
        tap_offsets = (py + 2 * (t // TAPS)) * KS * C_HIGH + 2 * (t % TAPS) * C_HIGH + pc
        acc += tl.dot(a, tl.load(w + (k * C_LOW + s[:, None]) * KS * KS * C_HIGH + tap_offsets[None, :]).to(a.dtype))
    y = 2 * i[:, None] - (TAPS - 1) + py[None, :]
    col = (2 * j[:, None] - (TAPS - 1)) * C_HIGH + pc[None, :]
    output_in_bounds = (b < B)[:, None] & (y >= 0) & (y < 2 * H) & (col >= 0) & (col < 2 * H * C_HIGH)
    offsets = k * B * 4 * H * H * C_HIGH + ((b[:, None] * 2 * H + y) * 2 * H * C_HIGH + col)
    _apply_epilogue(acc, output, offsets, output_in_bounds, bias, k * C_HIGH + n % C_HIGH, mask, RELU)


@triton.jit
def _weight_gradient_kernel(
    high_res,
    low_res,
    output,
    bias_sums,
    M,
    PARTITION_SIZE: tl.constexpr,
    H: tl.constexpr,
    C_HIGH: tl.constexpr,
    C_LOW: tl.constexpr,
    KS: tl.constexpr,
    BIAS_ON_HIGH_RES: tl.constexpr,
    BM: tl.constexpr,
):
    """Compute one kernel row of the weight gradient, and the bias gradient's sums, over PARTITION_SIZE pixels."""
    ky, k = tl.program_id(0), tl.program_id(2).to(tl.int64)
    partition = k * tl.num_programs(1) + tl.program_id(1)
    WIDTH: tl.constexpr = KS * C_HIGH if BIAS_ON_HIGH_RES else C_LOW
    r, n = tl.arange(0, KS * C_HIGH), tl.arange(0, C_LOW)
    acc, bias_sum = tl.zeros((KS * C_HIGH, C_LOW), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for start in range(0, PARTITION_SIZE, BM):
        m = tl.program_id(1) * PARTITION_SIZE + start + tl.arange(0, BM)
        a = _load_patch_rows(high_res + k * M * 4 * C_HIGH, m, ky, M, H, C_HIGH, KS)
        d = tl.load(low_res + (k * M + m[:, None]) * C_LOW + n[None, :], mask=(m < M)[:, None], other=0.0)
        acc += tl.dot(tl.trans(a), d)
        if BIAS_ON_HIGH_RES:
            bias_sum += tl.sum(a.to(tl.float32), 0)
        else:
            bias_sum += tl.sum(d.to(tl.float32), 0)
    tl.store(output + ((partition * C_LOW + n[None, :]) * KS + ky) * KS * C_HIGH + r[:, None], acc)
    tl.store(bias_sums + (partition * KS + ky) * WIDTH + tl.arange(0, WIDTH), bias_sum)


@triton.jit
def _linear_adam_kernel(
    x,
    g,
    w,
    w_bf16,
    exp_avg,
    exp_avg_sq,
    step_count,
    learning_rate,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    BR: tl.constexpr,
    BO: tl.constexpr,
    BI: tl.constexpr,
):
    """Compute a tile of the gradient g.T @ x and apply Adam's update, without storing the gradient."""
    k = tl.program_id(2).to(tl.int64)
    i, o, r = tl.program_id(0) * BI + tl.arange(0, BI), tl.program_id(1) * BO + tl.arange(0, BO), tl.arange(0, BR)
    x_tile = tl.load(
        x + (k * ROWS + r[:, None]) * IN + i[None, :], mask=(r < ROWS)[:, None] & (i < IN)[None, :], other=0.0
    )
    g_tile = tl.load(
        g + (k * ROWS + r[None, :]) * OUT + o[:, None], mask=(r < ROWS)[None, :] & (o < OUT)[:, None], other=0.0
    )
    grad = tl.dot(g_tile, x_tile)
    offsets, in_bounds = (k * OUT + o[:, None]) * IN + i[None, :], (o < OUT)[:, None] & (i < IN)[None, :]
    m = BETA1 * tl.load(exp_avg + offsets, mask=in_bounds, other=0.0) + (1 - BETA1) * grad
    v = BETA2 * tl.load(exp_avg_sq + offsets, mask=in_bounds, other=0.0) + (1 - BETA2) * grad * grad
    t = tl.load(step_count)
    bias_correction1, bias_correction2 = 1 - tl.exp(t * tl.log(BETA1 + 0 * t)), 1 - tl.exp(t * tl.log(BETA2 + 0 * t))
    updated_w = tl.load(w + offsets, mask=in_bounds, other=0.0) - tl.load(learning_rate) / bias_correction1 * m / (
        tl.sqrt(v / bias_correction2) + 1e-8
    )
    tl.store(exp_avg + offsets, m, mask=in_bounds)
    tl.store(exp_avg_sq + offsets, v, mask=in_bounds)
    tl.store(w + offsets, updated_w, mask=in_bounds)
    tl.store(w_bf16 + offsets, updated_w.to(w_bf16.dtype.element_ty), mask=in_bounds)


def conv2d(
    high_res: Tensor, w: Tensor, bias: Tensor | None = None, relu: bool = False, mask: Tensor | None = None
) -> Tensor:
    """Map `high_res` [K, B, 2H, 2H, C_HIGH] to [K, B, H, H, C_LOW]. The output is zero where `mask` is not positive."""
    (run_count, batch_size, input_size, _, c_high), (_, c_low, ks, _, _) = high_res.shape, w.shape
    h, tile_size = input_size // 2, 128 if c_high <= 32 else 64
    output, pixel_count = high_res.new_empty(run_count, batch_size, h, h, c_low), batch_size * h * h
    _conv2d_kernel[triton.cdiv(pixel_count, tile_size), run_count](
        high_res, w, bias, mask, output, pixel_count, h, c_high, c_low, ks, relu, tile_size, num_stages=2
    )
    return output


def conv_transpose2d(
    low_res: Tensor, w: Tensor, bias: Tensor | None = None, relu: bool = False, mask: Tensor | None = None
) -> Tensor:
    """Map `low_res` [K, B, H, H, C_LOW] to [K, B, 2H, 2H, C_HIGH]. The output is zero where `mask` is not positive."""
    (run_count, batch_size, h, _, c_low), (_, _, ks, _, c_high) = low_res.shape, w.shape
    output, tile_size = low_res.new_empty(run_count, batch_size, 2 * h, 2 * h, c_high), 128 if c_high <= 4 else 64
    grid = (triton.cdiv(batch_size * (h + ks // 2 - 1) ** 2, tile_size), run_count)
    _conv_transpose2d_kernel[grid](
        low_res,
        w,
        bias,
        mask,
        output,
        batch_size,
        h,
        c_high,
        c_low,
        ks,
        relu,
        tile_size,
        num_warps=8 if c_high > 32 else 4,
        num_stages=2,
    )
    return output


def compute_weight_gradients(
    high_res: Tensor, low_res: Tensor, w: Tensor, bias_on_high_res: bool
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `w` and of the bias. Partial sums replace atomics, so the result is deterministic.

    The output gradient is `high_res` if `bias_on_high_res`, and otherwise `low_res`; the other is the layer's input.
    """
    (run_count, batch_size, h, _, c_low), (_, _, ks, _, c_high) = low_res.shape, w.shape
    pixel_count = batch_size * h * h
    partition_size = min(triton.cdiv(pixel_count, 64) * 64, 2048)
    partition_count = triton.cdiv(pixel_count, partition_size)
    output, bias_sums = (
        w.new_empty(run_count, partition_count, c_low, ks, ks, c_high),
        w.new_empty(run_count, partition_count, ks, ks * c_high if bias_on_high_res else c_low),
    )
    _weight_gradient_kernel[ks, partition_count, run_count](
        high_res,
        low_res,
        output,
        bias_sums,
        pixel_count,
        partition_size,
        h,
        c_high,
        c_low,
        ks,
        bias_on_high_res,
        64,
        num_warps=8 if c_high > 32 else 4,
    )
    if not bias_on_high_res:
        return output.sum(1), bias_sums[:, :, 0].sum(1)
    center = slice(ks // 2 - 1, ks // 2 + 1)  # the patches' central 2x2 cover each pixel once
    return output.sum(1), bias_sums.view(run_count, partition_count, ks, ks, c_high)[:, :, center, center].sum(
        (1, 2, 3)
    )


def update_linear_adam(
    x: Tensor,
    g: Tensor,
    w: Tensor,
    w_bf16: Tensor,
    moments: tuple[Tensor, Tensor],
    step_count: Tensor,
    learning_rate: Tensor,
    betas: tuple[float, float],
) -> None:
    """Update `w` [K, out, in] and `w_bf16` from inputs `x` [K, rows, in] and output gradients `g` [K, rows, out]."""
    (run_count, out_features, in_features), row_count = w.shape, x.shape[1]
    grid = (triton.cdiv(in_features, 128), triton.cdiv(out_features, 32), run_count)
    _linear_adam_kernel[grid](
        x,
        g,
        w,
        w_bf16,
        *moments,
        step_count,
        learning_rate,
        row_count,
        in_features,
        out_features,
        *betas,
        max(16, triton.next_power_of_2(row_count)),
        32,
        128,
    )

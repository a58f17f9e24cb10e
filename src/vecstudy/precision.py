"""Keep float32 arithmetic at full precision, regardless of the calling process's settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32 on a GPU, and the TF32 and bf16 modes of float32 on a CPU. Restore the settings on exit.

    PyTorch has global flags and per-operator flags, and raises on reading the former if the two disagree.
    """
    backends: Any = torch.backends
    operators = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operators += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    operator_precisions = [operator.fp32_precision for operator in operators]
    matmul_precision, allow_cudnn_tf32 = "highest", True
    with contextlib.suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        allow_cudnn_tf32 = backends.cudnn.allow_tf32

    def set_flags(matmul: str, allow_cudnn: bool, precisions: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = allow_cudnn
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = precision

    set_flags("highest", False, ["ieee"] * len(operators))
    try:
        yield
    finally:
        set_flags(matmul_precision, allow_cudnn_tf32, operator_precisions)

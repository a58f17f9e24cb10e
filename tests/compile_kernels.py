"""Compile, without a GPU, every kernel that one bf16 step of the `gpu` profile's FactorVAE launches."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from vecstudy.models import build_model
from vecstudy.sweep.specs import make_spec
from vecstudy.training.backend import Backend
from vecstudy.training.cuda import kernels
from vecstudy.training.cuda.model_stack import ModelStack

POINTER_TYPES = {torch.bfloat16: "*bf16", torch.float32: "*fp32"}
MAX_SHARED_MEMORY_BYTES = {90: 227 * 1024, 86: 99 * 1024}  # per block, by compute capability: H100, consumer Ampere
binary_hashes = set()


class CompileOnlyKernel:
    """Replaces a Triton kernel, and compiles each launch instead of running it."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile_launch

    def compile_launch(self, *arguments, **options):
        signature, constants, alignment_attributes = {}, {}, {}
        for i, (parameter, value) in enumerate(zip(self.kernel.params, arguments, strict=True)):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
                continue
            signature[parameter.name] = POINTER_TYPES[value.dtype] if torch.is_tensor(value) else "i32"
            if torch.is_tensor(value) or value % 16 == 0:
                alignment_attributes[i,] = [["tt.divisibility", 16]]
            assert not torch.is_tensor(value) or value.is_contiguous(), parameter.name
        for capability, max_bytes in MAX_SHARED_MEMORY_BYTES.items():
            source = ASTSource(self.kernel, signature, constants, alignment_attributes)
            binary = triton.compile(source, GPUTarget("cuda", capability, 32), options)
            assert binary.metadata.shared <= max_bytes, (self.kernel, constants, capability, binary.metadata.shared)
            binary_hashes.add(binary.hash)


models = [build_model(make_spec("gpu", "factorvae", 32, seed=seed)) for seed in (0, 1)]
for name in ("_conv2d_kernel", "_conv_transpose2d_kernel", "_weight_gradient_kernel", "_linear_adam_kernel"):
    setattr(kernels, name, CompileOnlyKernel(getattr(kernels, name)))
images = torch.zeros(8, 64, 64, 3, dtype=torch.uint8)
ModelStack(models, [images] * 2, Backend(bf16=True, vmap=True, kernels=True)).train_steps(1)
print(len(binary_hashes), "kernels built")

"""What a kernel's name tells: something short to call it, whether it is a library's, and who launched it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from gpusim.workload import Arguments

_LONGEST_NAME = 48
_LIBRARY = re.compile(
    r"cublas|cudnn|nccl|rccl|cutlass|cufft|cusparse|cusolver|curand|nvjet|xmma|magma|miopen|rocblas|rocprim"
    r"|hipblas|fbgemm|flash_(fwd|bwd|attn)|flash::|fmha|cub::|thrust::|at::native|at_cuda_detail|at::cuda|c10::"
    r"|^_ZN\d*(2at|3cub|6thrust)|^cupyx?_|^Cijk_|^(void )?(sm\d+|ampere|volta|turing|maxwell|hopper)_"
    r"|[sdchz]gemm_(largek|\d)|gemv2[NT]|gemvx|gemvNSP|gemmk1|gemmSN|splitKreduce|implicit_convolve|winograd"
    r"|(wgrad|dgrad)(2d)?_(alg\d_)?engine|(regular|vector)_fft|fft2d_|^void (scal|axpy|dot|nrm2)_kernel(_val|_ref)?<"
    r"|softmax_warp_(for|back)ward|elementwise_kernel_with_index|multi_tensor_apply_kernel|epilogue::impl::"
    r"|^(void )?(at|vllm|flashinfer|tensorrt_llm|transformer_engine|moe::dev)::|^bmm_\w+_t\d+x\d+"
    r"|^triton_(poi|red|per|tem|for)_fused|split_embedding_\w*codegen"
    r"|^void (bounds_check_indices|linearize_index|permute_pooled_embs|recat_copy_async)_kernel<"
    r"|^igemm_(fwd|bwd|wrw)|explicit_convolve|cunn_|convolve_common_engine|nchwToNhwc|nhwcToNchw|nchwAddPadding"
    r"|^(void )?bn_(fw|bw)_|^(void )?(pooling_(fw|bw)|op_generic_tensor)_|computeOffsetsKernel"
    r"|^(void )?conv2d_\w+_kernel<"
    r"|^naive_conv_|^(Sub|Op\d?d?)Tensor|^batched_transpose_|^Im2d2Col|^mlo[A-Z]|^gcnAsm|^(void )?(ck|ck_tile|aiter)::"
    r"|^(void )?(reduce_1Block|i?amax|asum)_kernel<|^(void )?cask_|^(void )?(xla|stream_executor)::"
    r"|^_ZN(3xla|2ck|5aiter)",
    re.IGNORECASE,
)
# numba-cuda tags its kernels' names. Those of numba-cuda-mlir show only in the types of their arrays.
_NUMBA = re.compile(
    r"\[abi:v\d+\]|B\d+v\d+B\d+c|cudapy|E1[CFA](7mutable|8readonly)|, [CFA], (mutable|readonly), (un)?aligned>"
)
_XLA = re.compile(
    r"^((loop|input)_\w+_fusion|(copy_|triton_\w+_)?fusion|gemm_fusion_\w+"
    r"|wrapped_(add|subtract|multiply|divide|broadcast|compare|convert|slice|transpose|iota|concatenate|select))"
    r"(_\d+)*$"
)
_LAUNCHER_SIGNS = {
    "numba": _NUMBA,
    "torch": re.compile(r"at::native|2at6native"),
    "cupy": re.compile(r"^cupyx?_"),
    "jax": _XLA,
}
# PyTorch's indexing and random kernels are left out: their names have "elementwise" too, behind another word.
ELEMENTWISE = re.compile(
    r"(^|::|\d)(vectorized_(templated_)?|unrolled_)?elementwise_kernel(?![a-z])|^cupyx?_\w+?__[a-z]"
    r"|^wrapped_(add|subtract|multiply|divide|broadcast|compare|convert|select)(_\d+)*$"
)
_TORCH_REDUCTION = re.compile(r"native(::|\d+)reduce_kernel")
# CuPy raises an error for a call to any of these while a stream is capturing.
_REFUSED_BY_CUPY = {
    "cuSPARSE": re.compile(r"cusparse"),
    "cuSOLVER": re.compile(r"cusolver|(getrf|getrs|potrf|geqrf|geqr2|syevj|sytrd|gesvd)\w*[<(]"),
    "cuBLAS": re.compile(
        r"cublas|nvjet|xmma_gemm|_[sdchz]gemm_|cutlass\w*gemm|gemv2[NT]|gemvx|gemvNSP|gemmk1|gemmSN"
        r"|^void (scal|axpy|dot|nrm2)_kernel"
    ),
}
# What is left of those names in a saved workload. A program's own kernel may well be called the same.
_SHORT_NAMES = {
    "cuSPARSE": re.compile(r"(csr|coo|bsr|sell)(mv|mm|sv|sm|_partition)|spgemm"),
    "cuSOLVER": re.compile(r"getrf|getrs|potrf|geqrf|geqr2|syevj|sytrd|gesvd"),
    "cuBLAS": re.compile(r"(scal|axpy|dot|nrm2|reduce_1Block)_kernel"),
}
_SIZED_BY_DATA = re.compile(
    r"(at::native::|2at6native).*(NonZeroOp|write_indices)|^cupy_(nonzero_kernel|getitem_mask)"
)
_BRACKETS = re.compile(r"[<>()\[\]]")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The function's own name, without types and namespaces, in letters, digits and underscores."""
    if name.startswith("_Z"):
        own = _mangled_function(name)
    else:
        words = _outside_brackets(name).replace("::", " ").split()
        own = words[-1] if words else ""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFC", own)).strip("_")[:_LONGEST_NAME] or "kernel"


def _outside_brackets(name: str) -> str:
    outside, depth, place = [], 0, 0
    for bracket in _BRACKETS.finditer(name):
        if depth == 0:
            outside.append(name[place : bracket.start()])
        depth = depth + 1 if bracket[0] in "<([" else max(0, depth - 1)
        place = bracket.end()
    return "".join(outside) + ("" if depth else name[place:])


def _mangled_function(name: str) -> str:
    """The last of the length-prefixed names with which a mangled name starts."""
    own, rest = name, name[2:].lstrip("NL")
    while length := re.match(r"\d{1,4}", rest):
        end = length.end() + int(length[0])
        own, rest = rest[length.end() : end], rest[end:] if name.startswith("_ZN") else ""
    return own


@lru_cache(maxsize=4096)
def is_library(name: str) -> bool:
    # The arguments are left out, since a user's kernel may well take a library's types.
    return bool(_LIBRARY.search(_split_arguments(name)[0]) or _XLA.match(name)) and not _NUMBA.search(name)


@lru_cache(maxsize=4096)
def is_elementwise(name: str) -> bool:
    """Whether this is a framework's kernel for one operator that works element by element."""
    return is_library(name) and bool(ELEMENTWISE.search(_split_arguments(name)[0]))


def is_torch_reduction(name: str) -> bool:
    return bool(_TORCH_REDUCTION.search(name))


@lru_cache(maxsize=4096)
def blocker(name: str, launcher: str, library: bool = False) -> str:
    """Why the call that launches this kernel cannot be captured in a graph; empty if its name gives no reason.

    For a kernel that is known to be a `library`'s, the short name in a saved workload is enough.
    """
    if _SIZED_BY_DATA.search(name):
        return "it selects elements, as nonzero or a boolean mask does, so the size of its result depends on the data"
    for vendor, sign in _REFUSED_BY_CUPY.items() if launcher == "cupy" else ():
        if sign.search(name) or (library and _SHORT_NAMES[vendor].match(name)):
            return f"CuPy refuses {vendor} calls while a stream is being captured"
    return ""


def _split_arguments(name: str) -> tuple[str, str]:
    """A demangled name up to its argument list, and what is in that list."""
    depth = 0
    for bracket in reversed(list(re.finditer(r"[()]", name))) if name.endswith(")") else ():
        depth += 1 if bracket[0] == ")" else -1
        if depth == 0:
            return name[: bracket.start()], name[bracket.end() : -1]
    return name, ""


def guess_launcher(kernel_names: Iterable[str]) -> str:
    votes: Counter[str] = Counter()
    for name, count in Counter(kernel_names).items():
        votes.update({launcher: count for launcher, sign in _LAUNCHER_SIGNS.items() if sign.search(name)})
    return votes.most_common(1)[0][0] if votes else "cuda"


@lru_cache(maxsize=4096)
def numba_arguments(name: str) -> Arguments | None:
    """Counts from the signature in a Numba kernel's demangled name."""
    if not (_NUMBA.search(name) and name.endswith(")")):
        return None
    kinds = [kind.strip() for kind in _outside_brackets(_split_arguments(name)[1]).split(",") if kind]
    return Arguments(arrays=kinds.count("Array"), scalars=len(kinds) - kinds.count("Array"))

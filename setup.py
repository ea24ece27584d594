"""Builds the extension. Its ops use PyTorch's stable ABI, so one binary serves torch 2.11 on."""

import os
import runpy
from pathlib import Path

import pybind11
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, include_paths

COMPILE_FLAGS = [
    "-std=c++20",
    "-O3",
    "-g0",
    "-fno-wrapv",  # Python's own flags turn it on, and it slows every loop with an int index
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",  # changes no value, and lets a loop with a select use SIMD
    "-fopenmp-simd",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    *(["-Werror"] if os.environ.get("TUCKEROPS_WERROR") else []),
    *[f"-isystem{folder}" for folder in include_paths()],  # their warnings are not ours to fix
]


def files(pattern: str, *folders: str) -> list[str]:
    return [str(path) for folder in folders for path in sorted(Path(folder).glob(pattern))]


ops = CppExtension(
    "tuckerops._C",
    sources=files("*.cpp", "csrc/cpu", "csrc/cpu/wide", "csrc/engine", "csrc/bindings"),
    depends=files("**/*.h", "csrc"),
    include_dirs=[pybind11.get_include()],
    define_macros=[("TORCH_TARGET_VERSION", "0x020b000000000000")],
    extra_compile_args=COMPILE_FLAGS,
)
# Only the stable C interface is used, and that lives in this one library.
ops.libraries = ["torch_cpu"]

cuda = runpy.run_path("csrc/cuda/build.py")["extensions"](COMPILE_FLAGS)

setup(ext_modules=[ops, *cuda], cmdclass={"build_ext": BuildExtension})

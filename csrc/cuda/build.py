"""The CUDA part of the build. It needs NVIDIA's headers, but no toolkit and no GPU.

setup.py calls `extensions`. CMake runs this file: `build.py embed FILE` or `build.py headers`.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any

CSRC = Path(__file__).resolve().parents[1]
HEADERS = ("cuda.h", "nvrtc.h")
SKIPPED = (
    "warning: tuckerops is being built without its CUDA extension, because cuda.h and nvrtc.h were "
    "not found. For a GPU, install a CUDA build of torch first, or set CUDA_HOME; with conda, "
    "install cuda-cudart-dev and cuda-nvrtc-dev."
)


def header_folders() -> list[str]:
    """The folders with `HEADERS`, from NVIDIA's wheels or a toolkit; none if one is missing."""
    wheels = [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/include"))]
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    conda = [Path(os.environ["CONDA_PREFIX"])] if "CONDA_PREFIX" in os.environ else []
    candidates = wheels
    for root in (toolkit, Path(sys.prefix), *conda):
        candidates += [root / "include", *sorted(root.glob("targets/*/include"))]
    found = [[folder for folder in candidates if (folder / name).is_file()] for name in HEADERS]
    return list(dict.fromkeys(str(each[0]) for each in found)) if all(found) else []


def flattened(path: Path, seen: set[Path]) -> str:
    """The text of a header with its includes pasted in, each once."""
    if path in seen:
        return ""
    seen.add(path)
    name = path.relative_to(CSRC)
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if include := re.match(r'#include "(.+?)"', line):
            included = flattened((path.parent / include[1]).resolve(), seen)
            lines.append(f'{included}\n#line {number + 1} "{name}"')
        else:
            lines.append("" if line == "#pragma once" else line)
    return "\n".join(lines)


def embed(target: Path) -> None:
    """Writes the C++ file that gives NVRTC the kernels' source. It keeps its date if unchanged."""
    header = flattened(CSRC / "cuda" / "device" / "entries.h", set())
    text = f'namespace tk::cuda {{\nextern const char kHeaderText[] = R"tk({header}\n)tk";\n}}\n'
    if not target.is_file() or target.read_text(encoding="utf-8") != text:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")


def extensions(compile_flags: list[str]) -> list[Any]:
    """`tuckerops._cuda` if NVIDIA's headers are at hand. Paths are relative to the project."""
    folders = header_folders()
    if not folders:
        print(SKIPPED, file=sys.stderr)
        return []
    import pybind11
    from setuptools import Extension

    embedded = Path("build", "generated", "kernel_source.cpp")
    embed(embedded)
    sources = [*Path("csrc/cuda").glob("*.cpp"), Path("csrc/bindings/cuda/module.cpp")]
    sources.append(Path("csrc/engine/limits.cpp"))
    extension = Extension(
        "tuckerops._cuda",
        sources=[str(path) for path in [*sorted(sources), embedded]],
        depends=[str(path) for path in sorted(Path("csrc").glob("**/*.h"))],
        include_dirs=[pybind11.get_include()],
        libraries=["dl"],
        language="c++",
        # The launcher does no arithmetic worth a slower build.
        extra_compile_args=[*compile_flags, "-O1", *[f"-isystem{folder}" for folder in folders]],
    )
    return [extension]


if __name__ == "__main__":
    if sys.argv[1] == "embed":
        embed(Path(sys.argv[2]))
    else:
        print(";".join(header_folders()), end="")

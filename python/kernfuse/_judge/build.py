"""Compiles a submission's C++ and CUDA against the stand-ins, into a library that is cached."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from kernfuse import _native
from kernfuse._judge import headers, operators
from kernfuse._judge.headers import TORCH_FOLDERS, TORCH_HEADER, TORCH_INCLUDE
from kernfuse._judge.verdict import Finding

STAND_IN = Path(__file__).with_name("stand_in")
SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LIBRARY_USE = {
    "cuBLAS": r"\bcublas(Lt)?[A-Z]\w*\s*\(|CUDABlasHandle|\bblas::",
    "cuDNN": r"\bcudnn[A-Z]\w*\s*\(|\bcudnn_frontend::",
    "CUTLASS": r"#\s*include\s*[<\"](cutlass|cute)/",
    "ThunderKittens": r"#\s*include\s*[<\"]kittens",
    "a CUDA library": r"\b(cufft|cusparse|cusolver|nccl|nvrtc)[A-Z]\w*\s*\(",
}
# What torch.utils.cpp_extension always passes.
_NVCC_FLAGS = "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ --expt-relaxed-constexpr"
_NVCC_FLAGS += " -D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__"
# Without the second, all modules of a process would share their inline variables.
_HOST_FLAGS = ("-fPIC", "-fno-gnu-unique")
# The real headers bring these along. Each is included only if one of its names is used.
_STANDARD = {
    "iostream": "cout|cerr|clog",
    "memory": "(unique|shared)_ptr|make_(unique|shared)",
    "functional": "function|multiplies|plus",
    "numeric": "accumulate|iota|gcd",
    "mutex": "mutex|call_once|lock_guard",
    **{name: name for name in ("map", "unordered_map", "set", "atomic", "chrono", "variant")},
}
_NAMES_16_BITS = r"(?i)half|float16|REDUCED_FLOAT"
_MOST_MESSAGE_LINES = 12
_NOT_ENOUGH = b"the stand-in cannot compile it"


@dataclass
class Sources:
    name: str
    files: dict[str, str]  # by relative path; those at the top are compiled
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=list)
    include_paths: list[str] = field(default_factory=list)
    ld_flags: list[str] = field(default_factory=list)  # only a GPU's build needs them
    arch: str | None = field(default=None, kw_only=True)  # that ptxas must accept it for too

    @property
    def code(self) -> str:
        return re.sub(r"//[^\n]*|/\*.*?\*/", "", "\n".join(self.files.values()), flags=re.DOTALL)

    def write(self, folder: Path) -> list[str]:
        """Returns the files to compile."""
        write_files(folder, self.files)
        return [name for name in self.files if name.endswith(SOURCE_SUFFIXES) and "/" not in name]


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="replace")


def _run(words: list[str], folder: Path | None = None) -> tuple[bool, str]:
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        done = subprocess.run(
            words, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise Finding("unsupported", "toolkit", f"{words[0]} is not installed") from None
    return done.returncode == 0, done.stdout + done.stderr


@functools.cache
def _toolkit() -> tuple[list[str], str]:
    """nvcc's own include flags, and all else that a build depends on."""
    _, plan = _run(["nvcc", "--dryrun", "-c", "-x", "cu", os.devnull])
    lines = "".join(re.findall(r"^#\$ (?:SYSTEM_)?INCLUDES=(.*)", plan, re.MULTILINE))
    flags = [f"-I{folder}" for folder in re.findall(r'"(?:-I)?(/[^"]+)"', lines)]
    flags.append(f"-I{sysconfig.get_path('include')}")
    facts = [_run([tool, "--version"])[1] for tool in ("nvcc", "c++")]
    facts += [file.read_text() for file in (*sorted(STAND_IN.iterdir()), Path(headers.__file__))]
    return flags, repr([flags, facts, torch.__version__, _native.version, _native.__file__])


def _cached(facts: object, make: Callable[[Path], Path]) -> bytes:
    key = repr([facts, _toolkit()[1]]).encode(errors="replace")
    made = _native.cached(key, None)
    if made is None:
        with tempfile.TemporaryDirectory() as folder:
            made = make(Path(folder)).read_bytes()
        _native.cached(key, made)
    return made


def _runtime(folder: Path) -> Path:
    words = ["cc", "-c", "-fPIC", "-w", "-D_GNU_SOURCE", *_toolkit()[0], str(STAND_IN / "cudart.c")]
    succeeded, messages = _run(words, folder)
    if not succeeded:
        raise Finding("unsupported", "toolkit", f"this CUDA toolkit does not suit: {messages}")
    return folder / "cudart.o"


def _headers(code: str, real: bool) -> dict[str, str]:
    """Files that take the place of the PyTorch headers that the code names."""
    named = sorted(filter(headers.path_of, set(re.findall(TORCH_HEADER, code))))
    own = {name: headers.declaring(headers.parts_of(name), real) for name in named}
    if real:
        plain = [name for name in named if not re.search("cuda|THC", name, re.IGNORECASE)]
        first = "".join(f'#include "{headers.path_of(name)}"\n' for name in plain)
        files = {"kernfuse_first.h": f"#pragma once\n{first}#include <torch_real.h>\n"}
        return files | {name: own[name] for name in named if name not in plain}
    used = [name for name, words in _STANDARD.items() if re.search(rf"\b({words})\b", code)]
    text = "".join(f"#include <{name}>\n" for name in [*used, "torch_tensor.h"])
    return {"operators.h": operators.declarations(code)} | {n: text + own[n] for n in named}


def _own_flags(flags: list[str]) -> tuple[list[str], str | None]:
    """Those that bear on the result, and the newest architecture that they name."""
    text = " ".join(flags)
    chips = re.findall(r"(?:compute|sm)_(\d+[af]?)", text)
    kept = re.findall(
        r"(?<!\S)(-[DUI]\s*\S+|--?use_fast_math|--?(?:ftz|prec-div|prec-sqrt|fmad|std)[= ]\S+"
        r"|--?(?:expt-)?extended-lambda|-fopenmp(?=\Z)|-m(?:arch=|avx|fma|sse)\S*)",
        re.sub(r"-X(compiler|ptxas)[= ]\s*\S+", "", text),
    )
    newest = max(chips, key=lambda chip: (int(chip.rstrip("af")), chip), default=None)
    return " ".join(kept).split(), newest


class _Rejected(Exception):
    pass


def _compile(sources: Sources, real: bool, folder: Path) -> Path:
    names, code = sources.write(folder / "source"), sources.code
    write_files(folder / "headers", _headers(code, real))
    cuda_flags, chip = _own_flags([*sources.cuda_cflags, sources.arch or ""])
    chip = "100a" if "tcgen05" in code else chip if chip and int(chip.rstrip("af")) >= 80 else "90a"
    folders = [".", "../headers", STAND_IN, *sources.include_paths, *TORCH_FOLDERS * real]
    common = ["-w", f"-DTORCH_EXTENSION_NAME={sources.name}", *(f"-I{f}" for f in folders)]
    if not sources.include_paths and not re.search(_NAMES_16_BITS, code):
        common.append("-DKF_WITHOUT_16_BITS")
    nvcc = ["nvcc", *_NVCC_FLAGS.split(), f"-gencode=arch=compute_{chip},code=compute_{chip}"]
    nvcc += ["-lineinfo", "--no-compress", f"-Xcompiler={','.join(_HOST_FLAGS)}", *cuda_flags]
    nvcc += ["--keep", "--keep-dir=.."] if sources.arch else []
    objects = [f"../{i}.o" for i in range(len(names))]
    for name, made in zip(names, objects, strict=True):
        words = (
            nvcc if name.endswith(".cu") else ["c++", *_HOST_FLAGS, *_own_flags(sources.cflags)[0]]
        )
        if not any(word.lstrip("-").startswith("std") for word in words):
            words = [*words, "-std=c++20" if real or _needs_cxx20(code) else "-std=c++17"]
        uses_torch = real and (re.search(TORCH_HEADER + r'|include\s*"', sources.files[name]))
        first = ["-include", "kernfuse_first.h"] if uses_torch else []
        line = [*words, *common, *_toolkit()[0], *first, "-c", f"./{name}", "-o", made]
        succeeded, messages = _run(line, folder / "source")
        if not succeeded:
            raise _Rejected(messages.replace(f"{folder}/source/", ""))
    for text in sorted(folder.glob("*.ptx")):
        succeeded, messages = _run(["ptxas", f"-arch=sm_{chip}", text.name], folder)
        if not succeeded:
            raise Finding("compile_error", "compiler", _gist(messages))
    torch_libraries = [f"-L{TORCH_INCLUDE.with_name('lib')}", "-lc10", "-ltorch_cpu"]
    (folder / "cudart.o").write_bytes(_cached("runtime", _runtime))
    objects += ["../cudart.o", _native.__file__]
    objects += [*torch_libraries, "-ltorch_python"] if real else []
    line = ["c++", "-shared", "-Wl,-Bsymbolic", *objects, "-o", "../built.so"]
    succeeded, messages = _run(line, folder / "source")
    if not succeeded:
        raise Finding("compile_error", "link", _gist(messages))
    # PyTorch has loaded the real runtime, which would answer in the stand-in's place.
    missing = re.findall(r"\bU (_*cu(?:da)?[A-Z]\w*)", _run(["nm", "-Du", "built.so"], folder)[1])
    if missing:
        lacks = ", ".join(missing)
        raise Finding("unsupported", "runtime", f"the stand-in for CUDA's runtime lacks {lacks}")
    return folder / "built.so"


def _needs_cxx20(code: str) -> bool:
    """PyTorch compiles as C++20, whose library takes far longer to read."""
    words = r"concept|requires|consteval|constinit|span\s*<|std::span|bit_cast"
    words += r"|numbers::|ranges::|\]\s*<|<=>"
    return re.search(rf"\b({words})", code) is not None


def _gist(messages: str) -> str:
    lines = [line[:300] for line in messages.splitlines() if line.strip()]
    first = next((i for i, line in enumerate(lines) if "error" in line), 0)
    return "\n".join(lines[first : first + _MOST_MESSAGE_LINES]).removeprefix("./")


def _check_includes(messages: str) -> None:
    gist = _gist(messages)
    if header := headers.header_missed(gist.partition("\n")[0]):
        raise Finding(
            "compile_error", "compiler", f"it lacks #include <{header}>: {gist}"
        ) from None


def _is_own_mistake(messages: str, sources: Sources) -> bool:
    """Whether the real headers would surely not help, going by the first error and its line."""
    error = re.search(
        r"^(?:\./)?(\S+?)[(:](\d+)[^ ]*: (?:\w+ )?error: (.*)", messages, re.MULTILINE
    )
    if not error or error[1] not in sources.files:
        return False
    line = "".join(
        sources.files[error[1]].split("#line 1\n")[-1].split("\n")[int(error[2]) - 1 :][:1]
    )
    if re.search(r"\b(at|c10|torch|py|pybind11|kf|std|caffe2)::|Tensor", error[3]):
        return False
    if header := re.match(r"(\S+): No such file", error[3]):
        return not headers.path_of(header[1])
    unknown = re.search(r"[\"'](\w+)[\"'] (is undefined|was not declared)", error[3])
    if unknown and "using namespace" not in sources.code and unknown[1].islower():
        is_called = re.search(rf"\b{unknown[1]}\s*\(", line) and hasattr(torch, unknown[1])
        return not is_called and not re.search(rf"::\s*{unknown[1]}\b", line)
    if unknown:
        return not _run(["grep", "-rwqF", unknown[1], str(TORCH_INCLUDE)])[0]
    about_syntax = re.match("expected|missing|too (few|many) arguments|argument of type", error[3])
    return bool(about_syntax) and not re.search(r"\b(at|c10|torch|py)::|\b(AT|C10|TORCH)_", line)


def build(sources: Sources, before_real: Callable[[], None]) -> tuple[bytes, bool]:
    """The library, and whether it took PyTorch's real headers."""
    for needed, pattern in _LIBRARY_USE.items():
        if re.search(pattern, sources.code):
            raise Finding("unsupported", "library", f"it needs {needed}, which needs a GPU")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Finding("unsupported", "toolkit", "Python's headers are not installed")
    outside = [
        (file, file.stat().st_mtime_ns)
        for folder in sources.include_paths
        for file in sorted(Path(folder).rglob("*.*h*"))
    ]

    def light(folder: Path) -> Path:
        try:
            return _compile(sources, False, folder)
        except _Rejected as rejection:
            _check_includes(str(rejection))
            if _is_own_mistake(str(rejection), sources):
                raise Finding("compile_error", "compiler", _gist(str(rejection))) from None
            (folder / "none").write_bytes(_NOT_ENOUGH)
            return folder / "none"

    library = _cached([sources, outside, operators.declarations(sources.code)], light)
    if library != _NOT_ENOUGH:
        return library, False
    before_real()
    try:
        return _cached([sources, outside], lambda at: _compile(sources, True, at)), True
    except _Rejected as rejection:
        _check_includes(str(rejection))
        gist = _gist(str(rejection))
        if re.search(r"(at|c10)::cuda|torch_(real|cuda)\.h|nvcc fatal", gist):
            raise Finding("unsupported", "headers", f"the stand-in is not enough: {gist}") from None
        raise Finding("compile_error", "compiler", gist) from None

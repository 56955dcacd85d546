"""`cmake --install`, as a stranger's build finds it."""

import os
import shlex
import subprocess

import pytest
from command import COMMAND, EXAMPLES, ROOT
from kernfuse import _native


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", COMMAND.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(kernfuse 0.1 REQUIRED)
        add_executable(user "{EXAMPLES / "add_rms_norm.c"}")
        target_link_libraries(user kernfuse::kernfuse m)
    """)
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build" / "user", cwd=tmp_path)


def test_pkg_config(prefix, tmp_path):
    (folder,) = prefix.glob("**/pkgconfig")
    env = {**os.environ, "PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder.parent)}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kernfuse", env=env))
    run("cc", EXAMPLES / "add_rms_norm.c", *flags, "-lm", cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=tmp_path, env=env)


def test_the_command_is_installed(prefix, tmp_path):
    words = ["run", EXAMPLES / "add_rms_norm.kf", "--dim=rows=2", "--verify"]
    assert "verified" in run(prefix / "bin" / "kernfuse", *words, cwd=tmp_path)


def test_only_kf_symbols_are_exported(prefix):
    (library,) = prefix.glob("**/libkernfuse.so")
    names = [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()]
    assert "kf_run" in names
    assert [name for name in names if not name.startswith("kf_")] == []


def test_the_extension_exports_no_others():
    names = run("nm", "-D", "--defined-only", "--format=just-symbols", _native.__file__).split()
    assert [name for name in names if not name.startswith("kf_")] == ["PyInit__native"]


def test_a_missing_package_comes_with_the_line_that_installs_it(tmp_path):
    env = {**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    words = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path]
    result = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
    assert result.returncode
    assert "sudo apt-get install libjansson-dev libxxhash-dev" in result.stderr

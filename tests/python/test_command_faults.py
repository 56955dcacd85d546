"""Nothing is lost when a write fails, the command is killed, or many run at once."""

import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import Command
from kernfuse._files import replace_file
from safetensors.numpy import load_file, save_file

TWO = "fn f(x: f32[4]) { small = x * 0 + 1; large = small[:, None].expand(4, 1000) * 2\n"
TWO += "return small, large }"
OUTPUTS = ["--out", "small=small.npy", "--out", "large=large.npy"]
# An output is flushed to the disk before it takes its name; a cache entry is written in one call.
SHIM = """
#include <signal.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>
static void strike(const char *name) { if (getenv(name)) kill(getpid(), atoi(getenv(name))); }
int fsync(int file) { strike("IN_OUTPUT"); return 0; }
ssize_t writev(int file, const struct iovec *parts, int count) {
    ssize_t done = 0;
    for (int i = 0; i < count; i++, strike("IN_CACHE"))
        done += write(file, parts[i].iov_base, parts[i].iov_len);
    return done;
}
"""


@pytest.fixture
def kf(tmp_path):
    command = Command(tmp_path)
    command.source(TWO)
    for name in ("small", "large"):
        (tmp_path / f"{name}.npy").write_text("old")
    return command


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    words = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(words, input=SHIM, text=True, check=True)
    return str(path)


def struck(kf, shim, where, number, *words):
    def as_in_a_terminal():
        for ending in (signal.SIGINT, signal.SIGHUP):
            signal.signal(ending, signal.SIG_DFL)

    other = Command(kf.folder)
    other.env |= {"LD_PRELOAD": shim, where: str(int(number))}
    other(*words, status=-number, preexec_fn=as_in_a_terminal)


def are_old(kf):
    return all((kf.folder / name).read_bytes() == b"old" for name in ("small.npy", "large.npy"))


def are_new(kf):
    small, large = np.load(kf.folder / "small.npy"), np.load(kf.folder / "large.npy")
    return small.tolist() == [1] * 4 and large.tolist() == [[2] * 1000] * 4


def test_no_output_is_replaced_unless_all_can_be(kf):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))  # The cache meets it too.

    error = kf("run", "f.kf", *OUTPUTS, status=3, preexec_fn=limit_file_size).stderr
    assert "large.npy: File too large" in error
    assert are_old(kf) and not [*kf.folder.glob("*.part"), *kf.folder.glob("cache/*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_ctrl_c_in_mid_write_lets_it_end(kf, shim, number):
    struck(kf, shim, "IN_OUTPUT", number, "run", "f.kf", "--out", "small=small.npy")
    assert np.load(kf.folder / "small.npy").tolist() == [1] * 4
    assert not list(kf.folder.glob("*.part"))


def test_a_second_ctrl_c_ends_the_command_at_once(kf, shim):
    struck(kf, shim, "IN_OUTPUT", signal.SIGINT, "run", "f.kf", *OUTPUTS)
    assert are_old(kf)


@pytest.mark.parametrize(
    ("where", "number"),
    [("IN_OUTPUT", signal.SIGKILL), ("IN_CACHE", signal.SIGKILL), ("IN_CACHE", signal.SIGINT)],
)
def test_a_kill_in_mid_write_keeps_the_old_files(kf, shim, where, number):
    struck(kf, shim, where, number, "run", "f.kf", *OUTPUTS)
    assert are_old(kf)
    kf("run", "f.kf", *OUTPUTS)
    assert are_new(kf)


def test_a_kill_in_mid_write_keeps_the_old_export(kf, shim):
    def files():
        return {path: path.read_bytes() for path in kf.folder.glob("out/*.[chj]*")}

    kf("export", "f.kf", "-o", "out")
    old = files()
    struck(kf, shim, "IN_OUTPUT", signal.SIGKILL, "export", "f.kf", "--prefix=new_", "-o", "out")
    assert files() == old != {}


def test_sixteen_processes_share_a_cache(kf):
    def run(number):
        kf("run", "f.kf", "--verify", *OUTPUTS)
        if number % 5 == 4:
            kf("cache", "clear")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(run, range(16)))
    assert are_new(kf)
    kf("run", "f.kf")
    assert all(kernel["cached"] for kernel in kf.report("explain", "f.kf")["kernels"])
    assert {path.suffix for path in kf.folder.glob("cache/*")} == {".kfc"}


def test_the_cache_is_private_whatever_the_umask(kf):
    kf("run", "f.kf", umask=0)
    paths = [kf.folder / "cache", *kf.folder.glob("cache/*")]
    assert len(paths) > 1 and not any(path.stat().st_mode & 0o077 for path in paths)


@pytest.mark.parametrize("writer", ["command", "python"])
def test_links_permissions_and_long_names_stay(kf, writer):
    target, link = kf.folder / ("n" * 251 + ".npy"), kf.folder / "link.npy"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    if writer == "python":
        replace_file(link, b"new")
    else:
        kf("run", "f.kf", "--out", "small=link.npy")
    assert link.is_symlink() and target.read_bytes() != b"old"
    assert target.stat().st_mode & 0o777 == 0o640


def test_python_keeps_the_old_file_on_ctrl_c(kf, monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        replace_file(kf.folder / "small.npy", b"new")
    assert are_old(kf) and not list(kf.folder.glob("*.part"))


def test_an_output_does_not_take_the_place_of_other_work(kf):
    same = ["--out", "small=y.npy", "--out", "large=./y.npy"]
    assert "two outputs go there" in kf.error("run", "f.kf", *same)
    assert "it is the source" in kf.error("check", "f.kf", "--html", "./f.kf")
    save_file({"x": np.ones(4, "f4")}, kf.folder / "t.safetensors", metadata={"a": "b"})
    both = ["--in", "t.safetensors", "--out", "./t.safetensors"]
    assert "its tensor 'x' would be lost" in kf.error("run", "f.kf", *both)
    kf("run", kf.source("fn f(mut x: f32[4]) { x += 1 }"), *both)
    assert load_file(kf.folder / "t.safetensors")["x"].tolist() == [2] * 4

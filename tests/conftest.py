import functools
import time

import pytest
from hypothesis import settings

from cudadiag.backend.devices.selection.targets import choose
from cudadiag.backend.process.supervisor import reap
from cudadiag.errors import CannotTell

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests without a GPU")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """GPU tests would find the GPU busy with each other."""
    return 0 if has_gpu() else None


@functools.cache
def has_gpu():
    try:
        return bool(choose([], time.monotonic() + 30).targets)
    except CannotTell:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)("no GPU")


@pytest.fixture(autouse=True)
def _no_turn_held():
    """An earlier `Session` in this process would keep other processes waiting for the GPU."""
    reap()


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDADIAG_CACHE", str(tmp_path_factory.mktemp("cubins")))
        yield

import os

import jax
import pytest

from tests.trees import write_healthy, write_idrid

_REAL_IDRID = os.environ.get("DRJAX_DATA")


def pytest_runtest_setup(item):
    """Most tests run tiny programs once, which takes far less time than optimising them."""
    is_plain = item.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", is_plain)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_plain)


@pytest.fixture(scope="session")
def real_idrid():
    if not _REAL_IDRID:
        pytest.skip("DRJAX_DATA does not point at IDRiD")
    return _REAL_IDRID


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    """Keeps tests away from the user's data sets and compiled programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        # Workers and subprocesses compile the same small programs, so they share them.
        own = tmp_path_factory.getbasetemp()
        compiled = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "jax")
        compiled = os.environ.get("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        jax.config.update("jax_compilation_cache_dir", compiled)
        patch.delenv("DRJAX_DATA", raising=False)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def idrid(tmp_path):
    """A small tree in IDRiD's layout, which the test may change."""
    return write_idrid(tmp_path / "data" / "A. Segmentation")


@pytest.fixture(scope="session")
def shared_idrid(tmp_path_factory):
    return write_idrid(tmp_path_factory.mktemp("data") / "A. Segmentation")


@pytest.fixture(scope="session")
def shared_healthy(tmp_path_factory):
    return write_healthy(tmp_path_factory.mktemp("healthy"))

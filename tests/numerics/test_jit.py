"""The kernel cache saves time, and can never stop a run."""

import importlib.util
import sys

import pytest
from numba.core.caching import IndexDataCacheFile


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports a kernel anew, as a new process would."""
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    path = tmp_path / "kernels.py"
    path.write_text("from unproject._numerics.jit import kernel\n@kernel\ndef double(x):\n    return 2 * x\n")

    def load():
        spec = importlib.util.spec_from_file_location("kernels", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernels", module)
        spec.loader.exec_module(module)
        return module.double

    return load


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], bytes.upper])
def test_a_damaged_cache_is_rebuilt(fresh, tmp_path, kind, damage):
    fresh()(1)
    (path,) = tmp_path.rglob(f"*.{kind}")
    path.write_bytes(damage(path.read_bytes()))
    assert fresh()(2) == 4
    mended = fresh()
    assert (mended(3), mended.stats.cache_hits.total()) == (6, 1)


def test_a_cache_that_cannot_be_written(fresh, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", full)
    assert fresh()(2) == 4

"""The kernel cache saves time, and can never stop a run."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from unproject._numerics.jit import bare_kernel, scratch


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


def test_a_change_to_a_step_in_another_file_is_noticed(tmp_path):
    head = "from unproject._numerics.jit import bare_kernel, bare_step\n"
    (tmp_path / "outer.py").write_text(
        f"{head}from inner import step\n@bare_kernel\ndef run(x):\n    return step(x)\n"
    )
    for factor in (2, 30):
        (tmp_path / "inner.py").write_text(f"{head}@bare_step\ndef step(x):\n    return {factor} * x\n")
        program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import outer; print(outer.run(1))"
        assert int(subprocess.check_output([sys.executable, "-c", program])) == factor


@pytest.mark.parametrize("rows", [2, 50])
def test_scratch_space_of_any_size_holds_its_entries(rows):
    @bare_kernel
    def total(room):
        work = scratch(room, len(room), 3)
        for a in range(work.size):
            work[a // 3, a % 3] = a
        return work[len(room) - 1, 2] + work[1, 0]

    assert total(np.empty((rows, 3))) == 3 * rows + 2

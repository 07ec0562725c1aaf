"""Memory follows a container's limit."""

import pytest

from unproject._model.limits import cgroup_memory


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/job/step", {"job/memory.max": "1000", "job/step/memory.max": "max"}),
        ("5:cpu:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_the_limit_is_found_wherever_it_is_set(tmp_path, groups, files):
    assert cgroup_memory(tmp_path) == []
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{a}": b for a, b in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(cgroup_memory(tmp_path)) == 1000

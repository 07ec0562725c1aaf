import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Derandomised, so that a run repeats; no deadline, because a first call may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of published data sets that UNPROJECT_DATA names. Their licences keep them out of here."""
    folder = os.environ.get("UNPROJECT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("UNPROJECT_DATA does not name a folder")
    return Path(folder)

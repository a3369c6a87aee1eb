import sys

import pytest

from tests.support.installing import ROOT, run


@pytest.mark.integration
def test_a_short_seeded_run():
    assert "found nothing" in run(sys.executable, "-m", "tests.fuzz", 1000, 0, cwd=ROOT).stdout

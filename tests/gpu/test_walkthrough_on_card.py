import re
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

from calibration.programs.scripts import floyd

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"


def test_the_rewrite_as_printed_gives_the_scripts_distances():
    plain, rewritten = (cuda.to_device(floyd.make(512)) for _ in range(2))
    floyd.solve(plain)
    *_, rewrite = re.findall(r"```py\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    exec(rewrite, {**vars(floyd), "__name__": "walkthrough", "d": rewritten})
    assert np.array_equal(rewritten.copy_to_host(), plain.copy_to_host())
    assert not np.array_equal(plain.copy_to_host(), floyd.make(512))

from pathlib import Path

import numpy as np
import pytest
from golden.trajectories import CASES, record_trajectory


@pytest.mark.parametrize("case", CASES)
def test_v0_trajectory_is_unchanged(case):
    with np.load(Path(__file__).parent / "trajectories.npz") as stored:
        expected = {key.removeprefix(f"{case}/"): stored[key] for key in stored if key.startswith(f"{case}/")}
    actual = record_trajectory(CASES[case])
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        assert actual[key].dtype == values.dtype, key
        np.testing.assert_allclose(actual[key], values, rtol=0, atol=2e-5, err_msg=key)

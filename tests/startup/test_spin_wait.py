import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "policy", "expected"),
    [
        ("import trunsum", None, "PASSIVE"),
        ("import trunsum", "ACTIVE", "ACTIVE"),
        ("import fairseq_cli", None, "PASSIVE"),
        ("import json", None, "None"),
    ],
)
def test_wait_policy_is_set_before_torch_is_imported(code, policy, expected):
    env = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    script = f"{code}; import os, sys; print(os.getenv('OMP_WAIT_POLICY'), 'torch' in sys.modules)"
    env |= {"OMP_WAIT_POLICY": policy} if policy else {}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert output.split() == [expected, "False"]

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from trunsum.kernels.bias_activation import ACTIVATIONS

pytest.importorskip("triton")


def test_kernels_compile_and_are_not_recompiled_for_new_batch_shapes(tmp_path):
    env = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "DISABLE_PTXAS_OPT": "1"}
    command = [sys.executable, "-m", "tests.kernels.compile_only"]
    root = Path(__file__).parents[2]
    process = subprocess.run(
        command, env=os.environ | env, cwd=root, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    stages_by_dtype = json.loads(process.stdout)
    assert list(stages_by_dtype) == ["bfloat16", "float16", "float32"]
    for dtype, stages in stages_by_dtype.items():
        has_flash = dtype != "float32"
        assert Counter(stages["t5"]) == Counter(
            {
                "add_norm._backward_kernel": 1,
                "add_norm._forward_kernel": 1,
                "backend._probe_kernel": 1,
                "bias_activation._compute_tile_kernel": 2,
                "flash._backward_key_kernel": has_flash,
                "flash._backward_query_kernel": has_flash,
                "flash._forward_kernel": has_flash,
            }
        )
        assert Counter(stages["first"]) == Counter(
            {
                "adam._update_kernel": 1,
                "add_norm._backward_kernel": 2,  # with and without a gradient for the residual
                "add_norm._forward_kernel": 2,  # with and without dropout
                "bias_activation._compute_tile_kernel": 5,  # also backward, and for embeddings
                "embedding._add_rows_kernel": 1,
                "flash._backward_key_kernel": 3 * has_flash,  # encoder, decoder and source
                "flash._backward_query_kernel": 3 * has_flash,
                "flash._forward_kernel": 4 * has_flash,  # validation projects each layer's memory
                "gradients._add_column_sums_kernel": 2 + 2 * has_flash,  # for each width
                "muon._direction_kernel": 2,
                "muon._update_kernel": 1,
                "vocabulary_loss._compute_row_kernel": 3,  # training, a pointer, and validation
            }
        )
        assert stages["later"] == []
        # Forward and backward for each; validation has already compiled ReLU's forward.
        assert len(stages["activations"]) == 2 * len(ACTIVATIONS) - 1

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released.test_0_1 import FIXTURE_DIRECTORY, read_columns

pytest.importorskip("ctranslate2")

WITHOUT_VNNI = {
    "CT2_USE_MKL": "0",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "AVX512_ICL AVX512_SPR",
}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 can overflow")
def test_int8_does_not_overflow_without_vnni():
    sources, targets = read_columns("words.train.tsv")
    command = [Path(sys.executable).with_name("trunsum"), "translate", FIXTURE_DIRECTORY / "model"]
    output = subprocess.check_output(
        [*command, "--precision", "int8", "--device", "cpu"],
        input="\n".join(sources),
        text=True,
        env=os.environ | WITHOUT_VNNI,
    )
    assert output.splitlines() == targets

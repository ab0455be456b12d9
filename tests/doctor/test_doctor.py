import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.commands import run_train
from trunsum.cli.main import main
from trunsum.doctor import kernels as kernel_checks
from trunsum.doctor import libraries
from trunsum.doctor.runtime import check_decoding, check_training
from trunsum.kernels import backend
from trunsum.runtime.requirements import build_extra_install_command, build_pip_command

ROOT = Path(__file__).parents[2]


def get_texts(findings):
    return {finding.subject: finding.text for finding in findings}


def get_faults(findings):
    return get_texts(finding for finding in findings if finding.is_fault)


@pytest.fixture
def mock_versions(monkeypatch):
    """The versions to report, by distribution name; None for one that is not installed."""
    versions_by_name, get_real_version = {}, libraries._get_installed_version
    monkeypatch.setattr(
        libraries,
        "_get_installed_version",
        lambda name: versions_by_name.get(name, get_real_version(name)),
    )
    return versions_by_name


def test_working_installation_passes_with_every_kernel_checked(capsys):
    pytest.importorskip("triton")
    assert main(["doctor"]) == 0
    out = capsys.readouterr().out
    assert re.search(rf"^  torch +{re.escape(torch.__version__)}$", out, re.MULTILINE)
    assert re.search(r"^  fairseq-fixed +0\.12\.3\.1$", out, re.MULTILINE)
    checked = re.findall(r"^  (\w+) +fp16 (?:differs by|has no kernel)", out, re.MULTILINE)
    assert checked == [
        "add_norm",
        "bias_activation",
        "attention",
        "vocabulary_loss",
        "embedding",
        "adam",
        "muon",
    ]
    assert out.endswith("No fault found.\n")
    assert not backend.uses_triton(torch.device("cpu"))


def test_every_kernel_module_has_cases():
    files = (ROOT / "trunsum/kernels").glob("*.py")
    launching_modules = {file.stem for file in files if "uses_triton(" in file.read_text()}
    assert launching_modules == {*kernel_checks.CASE_BUILDERS, "backend"}


def test_training_report_matches_the_fairseq_train_log(data, tmp_path):
    pytest.importorskip("triton")
    flags = "--kernels triton --max-update 1 --max-tokens 30 --disable-validation --no-save"
    log = run_train(data, tmp_path, f"{flags} --encoder-layers 1 --decoder-layers 1")
    texts = get_texts(check_training(None))
    for line in [f"kernels: {texts['kernels']}", *texts["fp32"].split(", ")[:2]]:
        assert log.has_logged(line)


def test_reported_precision_matches_the_recipes(tmp_path):
    """A working nvidia-smi must not matter: torch may be a CPU build, or see no GPU."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA T4'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    script = '. recipes/defaults.sh; printf %s "$PRECISION"'
    env = os.environ | {"PATH": path, "PRECISION": ""}
    recipe_precision = subprocess.check_output(["bash", "-c", script], cwd=ROOT, env=env, text=True)
    assert get_texts(check_training(None))["precision"].endswith(
        f" {recipe_precision} in the recipes"
    )


def test_decoding_report_names_the_fallback_engine(monkeypatch):
    assert get_texts(check_decoding("cpu"))["by default"] == "ctranslate2 in int8"
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    texts = get_texts(check_decoding("cpu"))
    assert texts["by default"] == "torch in fp32"
    assert texts["ctranslate2"].startswith("CTranslate2 cannot be imported")


def test_missing_or_old_extra_reports_an_install_command_without_a_fault(mock_versions):
    mock_versions |= {"defusedxml": None, "transformers": "4.57.6"}
    findings = list(libraries.check_extras())
    for extra in ("xlsx", "hf"):
        assert (
            get_texts(findings)[extra]
            == f"missing; add it with: {build_extra_install_command(extra)}"
        )
    assert not get_faults(findings)


@pytest.mark.parametrize("fixed_version", [None, "0.12.3.1"], ids=["instead", "on top"])
def test_official_fairseq_is_a_fault(mock_versions, fixed_version):
    mock_versions |= {"fairseq": "0.12.2", "fairseq-fixed": fixed_version}
    uninstall_command = build_pip_command("uninstall", "fairseq", "fairseq-fixed")
    remedy = f"{uninstall_command} && {build_pip_command('install', 'fairseq-fixed==0.12.3.1')}"
    assert get_faults(libraries.check_versions()) == {
        "fairseq": f"0.12.2 is installed, where fairseq-fixed belongs: {remedy}"
    }


def test_old_or_missing_requirement_is_a_fault(mock_versions):
    mock_versions |= {"torch": "2.5.1", "xopen": None}
    faults = get_faults(libraries.check_versions())
    assert faults.keys() == {"torch", "xopen"}
    assert faults["torch"].startswith("2.5.1 is not supported: ")
    assert faults["xopen"].startswith("not installed: ")


def run_with_broken_torch(tmp_path, *arguments):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9:\\ncannot open')")
    script = "import sys; from trunsum.cli.main import main; sys.exit(main())"
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)


def test_report_is_complete_when_torch_is_broken(tmp_path):
    process = run_with_broken_torch(tmp_path, "doctor")
    assert process.returncode == 1
    assert re.search(r"torch +FAULT: OSError: libcudnn\.so\.9: cannot open\n", process.stdout)
    assert re.search(rf"numpy +{importlib.metadata.version('numpy')}\n", process.stdout)
    titles = re.findall(r"^\w+$", process.stdout, re.MULTILINE)
    assert titles == ["Versions", "Extras", "Training", "Decoding", "Kernels"]
    assert re.fullmatch(r"trunsum: error: faults in: torch, .*\n", process.stderr)


@pytest.mark.parametrize(("flag", "pattern"), [("--help", "doctor"), ("--version", r"^trunsum \d")])
def test_help_and_version_need_no_torch(tmp_path, flag, pattern):
    process = run_with_broken_torch(tmp_path, flag)
    assert process.returncode == 0
    assert re.search(pattern, process.stdout)

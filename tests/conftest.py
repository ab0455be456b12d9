import os
import sys

import pytest
import torch

# Triton reads this when it is first imported. With a GPU, the same tests run the real kernels.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already occupy every core
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def patch_triton_language_once_per_launch():
    """Triton's interpreter spends most of its time on patching `tl` again in each nested call."""
    if not (interpreter := sys.modules.get("triton.runtime.interpreter")):
        return
    patch_language, launch_kernel = interpreter._patch_lang, interpreter.GridExecutor.__call__
    scopes_by_module = {}

    def patch_language_once(function):
        if function.__module__ not in scopes_by_module:
            scopes_by_module[function.__module__] = patch_language(function)
        return scopes_by_module[function.__module__]

    def launch_with_new_scopes(*args, **kwargs):
        scopes_by_module.clear()
        return launch_kernel(*args, **kwargs)

    interpreter._patch_lang = patch_language_once
    interpreter.GridExecutor.__call__ = launch_with_new_scopes


@pytest.fixture(scope="session", autouse=True)
def decode_in_fp32_on_a_gpu():
    """Outputs are compared with those of fp32 references."""
    if torch.cuda.is_available():
        from trunsum.decode import torch_engine

        torch_engine.supports_gpu_bf16 = lambda device: False


@pytest.fixture(autouse=True)
def reset_seed_and_backend():
    from trunsum.kernels import backend

    torch.manual_seed(0)
    backend.select_backend("auto")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Prepared data with a translation corpus, `words`, and a summary corpus, `titles`."""
    from tests.builders import build_corpus_entry, generate_word_pairs, prepare_corpora

    def generate_title_pairs(count, seed):
        return [
            (text, " ".join(text.split()[:2]))
            for _, text in generate_word_pairs(count, seed, 6, 14)
        ]

    return prepare_corpora(
        tmp_path_factory.mktemp("data"),
        words=build_corpus_entry(
            "translate",
            "de",
            "en",
            train=generate_word_pairs(150, 1),
            valid=generate_word_pairs(9, 2, 5),
            test=generate_word_pairs(16, 3, 5),
        ),
        titles=build_corpus_entry(
            train=generate_title_pairs(60, 4),
            valid=generate_title_pairs(5, 5),
            test=generate_title_pairs(7, 6),
        ),
    )


@pytest.fixture(scope="session")
def trained_checkpoint(data, tmp_path_factory):
    """A briefly trained checkpoint. Its outputs depend on the input, and end before the limit."""
    from tests.commands import QUICK_LEARNING_FLAGS, run_train

    save_directory = tmp_path_factory.mktemp("trained")
    run_train(data, save_directory, f"{QUICK_LEARNING_FLAGS} --max-update 200")
    return save_directory / "checkpoint_last.pt"


@pytest.fixture(scope="session")
def model_directory(data, trained_checkpoint):
    """The model directory that is exported from `trained_checkpoint`."""
    from trunsum.serialization.checkpoints import export_checkpoints

    export_checkpoints([trained_checkpoint], data, trained_checkpoint.parent / "model")
    return trained_checkpoint.parent / "model"

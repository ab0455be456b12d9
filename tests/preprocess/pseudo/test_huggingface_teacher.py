import functools
import json
import shutil
import sys

import pytest

transformers = pytest.importorskip("transformers")

from tests.preprocess.pseudo.tiny_models import save_model  # noqa: E402
from trunsum.decode.engine import Hypothesis  # noqa: E402
from trunsum.decode.request import GenerationWarning  # noqa: E402
from trunsum.errors import UserError  # noqa: E402
from trunsum_preprocess.pseudo.direction import TeacherJob  # noqa: E402
from trunsum_preprocess.pseudo.huggingface_teacher import match_language_code  # noqa: E402
from trunsum_preprocess.pseudo.settings import Settings  # noqa: E402
from trunsum_preprocess.pseudo.teachers import load_teacher  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

TEXTS = ["train market river vote school bridge", "city", "council city storm"]
TRANSLATE = TeacherJob("translate", "en", "de")


@pytest.fixture(scope="module")
def get_model_directory(tmp_path_factory):
    return functools.cache(
        lambda variant: save_model(tmp_path_factory.mktemp("hf") / variant, variant)
    )


def load_test_teacher(directory, job, **settings):
    settings = {"beam": 1, "precision": "fp32", "max_summary_tokens": 8} | settings
    return load_teacher(directory, job, Settings(**settings), "cpu")


def generate_outputs(teacher, texts):
    return [result.output for result in teacher.generate_results(texts)]


@pytest.mark.parametrize(
    ("variant", "job", "cause"),
    [
        ("bart", TeacherJob("summarize", "de", "en"), "reads en, not de"),
        ("bart", TRANSLATE, "writes en, not de"),
        ("mt5", TeacherJob("summarize", "fr", "fr"), "reads en, not fr"),
        ("marian", TeacherJob("translate", "fr", "de"), "reads en, not fr"),
    ],
)
def test_undeclared_language_is_rejected(get_model_directory, tmp_path, variant, job, cause):
    directory = shutil.copytree(get_model_directory(variant), tmp_path / variant)
    (directory / "README.md").write_text("---\nlanguage: en\n---\n")
    with pytest.raises(UserError, match=cause):
        load_test_teacher(str(directory), job)


def generate_unbatched(directory, texts, source=None, **first_token):
    """Generate one text at a time, as in transformers' documentation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    if source:
        tokenizer.src_lang = source
    options = {name: tokenizer.convert_tokens_to_ids(token) for name, token in first_token.items()}
    options |= {"max_new_tokens": 8, "forced_eos_token_id": None}
    sequences = (network.generate(**tokenizer(t, return_tensors="pt"), **options)[0] for t in texts)
    return [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in sequences]


@pytest.mark.parametrize(
    ("variant", "engine", "prefix", "languages"),
    [
        ("t5", "ctranslate2", "summarize: ", {}),
        ("t5", "transformers", "summarize: ", {}),
        ("mt5", "ctranslate2", "", {}),
        ("bart", "transformers", "", {}),
        ("marian", "ctranslate2", ">>deu<< ", {}),
        ("nllb", "ctranslate2", "", {"source": "deu_Latn", "forced_bos_token_id": "deu_Latn"}),
        ("m2m", "transformers", "", {"source": "de", "forced_bos_token_id": "__de__"}),
        ("mbart", "transformers", "", {"source": "de_DE", "decoder_start_token_id": "de_DE"}),
        ("mbart50", "transformers", "", {"source": "de_DE", "forced_bos_token_id": "de_DE"}),
    ],
)
def test_batched_outputs_match_transformers(
    get_model_directory, monkeypatch, variant, engine, prefix, languages
):
    if engine == "transformers":
        monkeypatch.setitem(sys.modules, "ctranslate2", None)
    teacher = load_test_teacher(get_model_directory(variant), TeacherJob("summarize", "de", "de"))
    expected = generate_unbatched(
        get_model_directory(variant), [prefix + text for text in TEXTS], **languages
    )
    assert teacher.runtime_info["engine"] == engine and any(expected)
    assert generate_outputs(teacher, [*TEXTS, " "]) == [*expected, ""]


def patch_engine_to_echo(teacher):
    """Make the teacher's engine return its input."""
    teacher._engine.search_hypotheses = lambda inputs, _: [
        [Hypothesis(item.source_ids, 0.0)] for item in inputs
    ]
    return teacher


def test_translation_splits_sentences_without_loss(get_model_directory):
    text = "Go to the city. Run. Go " + "market river " * 200 + "vote"
    teacher = patch_engine_to_echo(load_test_teacher(get_model_directory("t5"), TRANSLATE))
    parts = generate_outputs(teacher, [text])[0].split("translate English to German:")
    assert parts[1:3] == [" Go to the city. ", " Run. "] and len(parts) > 10
    assert "".join(parts).split() == text.split()


def test_long_article_is_truncated_inside_prompt(get_model_directory, caplog):
    teacher = patch_engine_to_echo(
        load_test_teacher(
            get_model_directory("t5"), TeacherJob("summarize", "en", "en", "read: {text} title:")
        )
    )
    (result,) = teacher.generate_results(["city " * 500])
    assert result.output == "read: " + "city " * 82 + "title:"
    assert GenerationWarning.SOURCE_TRUNCATED in result.warnings
    assert " 1 of 1 texts" in caplog.text


@pytest.mark.parametrize(
    ("lang", "codes", "expected"),
    [
        ("de", "de_DE en_XX", "de_DE"),
        ("pt-BR", "pt_XX en_XX", "pt_XX"),
        ("ne", "npi_Deva eng_Latn", "npi_Deva"),
        ("zh", "zho_Hans zho_Hant", "zho_Hans"),
        ("zh-Hant", "zho_Hans zho_Hant", "zho_Hant"),
        ("wol", "wol_Latn eng_Latn", "wol_Latn"),
        ("wo", "wol_Latn eng_Latn", "wol_Latn"),
    ],
)
def test_language_code_matches_tokenizer_code(lang, codes, expected):
    assert match_language_code(lang, codes.split(), ["wo=wol_Latn"]) == expected


def test_unsupported_jobs_are_rejected(get_model_directory):
    with pytest.raises(UserError, match="none for translation_en_to_fr"):
        load_test_teacher(get_model_directory("t5"), TeacherJob("translate", "en", "fr"))
    with pytest.raises(UserError, match="`language_code` wo=CODE"):
        load_test_teacher(get_model_directory("nllb"), TeacherJob("translate", "en", "wo"))
    with pytest.raises(UserError, match="int8 needs CTranslate2"):
        load_test_teacher(get_model_directory("bart"), TRANSLATE, precision="int8")


def test_custom_model_code_is_not_executed(get_model_directory, run_pseudo, tmp_path):
    directory = shutil.copytree(get_model_directory("t5"), tmp_path / "custom")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (directory / "config.json").write_text(json.dumps(config))
    result = run_pseudo("news", directory)
    assert "cannot load the teacher" in result.err and result.err.count("\n") == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("variant", ["t5", "bart"])
def test_command_runs_with_default_settings(get_model_directory, run_pseudo, variant):
    result = run_pseudo(
        "titles --drafts --sample 3 --max-summary-tokens 5", get_model_directory(variant)
    )
    assert result.pairs and len(result.pairs + result.dropped) == 3
    assert "model.safetensors" in result.record["teacher"]["sha256"]


def test_out_of_memory_batch_is_bisected(get_model_directory, monkeypatch):
    bart = load_test_teacher(get_model_directory("bart"), TeacherJob("summarize", "en", "en"))
    expected, sizes, generate = (
        generate_outputs(bart, TEXTS),
        [],
        transformers.GenerationMixin.generate,
    )

    def generate_with_oom(network, input_ids, **options):
        sizes.append(len(input_ids))
        if len(input_ids) > 1:
            raise RuntimeError("CUDA out of memory")
        return generate(network, input_ids=input_ids, **options)

    monkeypatch.setattr(transformers.GenerationMixin, "generate", generate_with_oom)
    assert generate_outputs(bart, TEXTS) == expected and sizes == [3, 1, 2, 1, 1]

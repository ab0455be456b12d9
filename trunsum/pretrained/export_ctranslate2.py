"""Converting a trained model to a CTranslate2 directory, which needs neither trunsum nor torch."""

from pathlib import Path

from trunsum.decode.ctranslate2_model import build_model_files
from trunsum.errors import UserError
from trunsum.io.versioned import DirectoryFormat
from trunsum.pretrained.export_config import GenerationConfigBuilder
from trunsum.pretrained.export_model import write_export
from trunsum.pretrained.export_tokenizer import build_tokenizer_files, list_tokens
from trunsum.serialization.model_directory import ModelDirectory

CTRANSLATE2_DIRECTORY = DirectoryFormat(
    "a CTranslate2 export", 1, "trunsum_export.json", "trunsum export --format ctranslate2"
)
_EXAMPLE = """\
translator = ctranslate2.Translator(directory, compute_type="int8")
tokenizer = tokenizers.Tokenizer.from_file(f"{{directory}}/tokenizer.json")
tokenizer.enable_truncation({max_source_tokens})
source = [tokenizer.id_to_token(index) for index in tokenizer.encode({text}).ids]
(result,) = translator.translate_batch(
    [source], {target_prefix}beam_size={beam}, max_decoding_length={max_length}, disable_unk=True
)
print(tokenizer.decode([tokenizer.token_to_id(token) for token in result.hypotheses[0]]))"""


def export_ctranslate2(model: Path, destination: Path) -> str:
    """Write the model directory `model` to `destination` in CTranslate2's format, in fp32.

    Returns:
        The part of the exported README.md that shows how to call the model.

    Raises:
        UserError: CTranslate2 cannot run the model, its tokenizer cannot be exported, or
            `destination` holds something other than an earlier export.
    """
    return write_export(model, destination, CTRANSLATE2_DIRECTORY, "ctranslate2", _build_files)


def _build_files(model: ModelDirectory, destination: Path) -> tuple[dict[str, bytes], str]:
    vocabulary = model.vocabulary
    if not vocabulary.has_task_token:
        raise UserError("it is not fine-tuned; run ct2-transformers-converter on the original")
    builder = GenerationConfigBuilder(model, list(range(len(vocabulary))))
    files = build_tokenizer_files(builder)
    tokens = list_tokens(files)
    files |= build_model_files(model, tokens=tokens)

    request = next(iter(builder.build_task_specific_params().values()))
    generation, forced_id = builder.build_generation_config(), request["forced_bos_token_id"]
    example = _EXAMPLE.format(
        max_source_tokens=model.metadata.max_source_tokens,
        text=f"{request['prefix']!r} + text" if request["prefix"] else "text",
        target_prefix="" if forced_id is None else f"[[{tokens[forced_id]!r}]], ",
        beam=generation["num_beams"],
        max_length=generation["max_length"] - 2,  # without the start token and </s>
    )
    return files, builder.format_usage(
        "import ctranslate2\nimport tokenizers", example, destination
    )

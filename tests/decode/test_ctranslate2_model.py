"""The in-memory CTranslate2 writer, against the library's own converter."""

import io
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from fairseq.models.transformer import TransformerModel

from tests.builders import build_model_flags
from trunsum.decode.ctranslate2_model import build_model_files
from trunsum.plugin.dictionary import TextDictionary
from trunsum.serialization.checkpoints import load_network
from trunsum.serialization.model_directory import ModelDirectory

ctranslate2 = pytest.importorskip("ctranslate2")


def parse_model_file(content):
    """Return the header of model.bin, and its variables with their aliases resolved."""
    file = io.BytesIO(content)

    def read_values(layout):
        return struct.unpack(f"={layout}", file.read(struct.calcsize(f"={layout}")))

    def read_string():
        return file.read(*read_values("H"))[:-1].decode()

    header, variables = (read_values("I"), read_string(), read_values("I")), {}
    for _ in range(*read_values("I")):
        name, shape = read_string(), read_values("I" * read_values("B")[0])
        dtype_index, byte_count = read_values("BI")
        dtype = ["float32", "int8", "int16", "int32"][dtype_index]
        variables[name] = np.frombuffer(file.read(byte_count), dtype).reshape(shape)
    for _ in range(*read_values("I")):
        alias = read_string()
        variables[alias] = variables[read_string()]
    assert not file.read()
    return header, variables


@pytest.mark.parametrize(("weight_bits", "quantization"), [(None, None), (8, "int8")])
def test_variables_match_library_converter(model_directory, tmp_path, weight_bits, quantization):
    from ctranslate2.converters import fairseq as converter

    directory = ModelDirectory.read(model_directory)
    dictionary, args = TextDictionary(directory.vocabulary), build_model_flags()
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)
    model = TransformerModel.build_model(args, task).requires_grad_(False)
    model.load_state_dict(load_network(directory).state_dict())
    spec = ctranslate2.specs.TransformerSpec.from_config(
        (args.encoder_layers, args.decoder_layers), args.encoder_attention_heads, pre_norm=True
    )
    converter.set_transformer_encoder(spec.encoder, model.encoder)
    converter.set_transformer_decoder(spec.decoder, model.decoder)
    spec.register_source_vocabulary(dictionary.symbols)
    spec.register_target_vocabulary(dictionary.symbols)
    spec.validate()
    spec.optimize(quantization)
    spec.save(tmp_path)

    expected_header, expected = parse_model_file((tmp_path / "model.bin").read_bytes())
    header, actual = parse_model_file(build_model_files(directory, weight_bits)["model.bin"])
    assert header == expected_header
    assert {name for name in expected if expected[name].ndim == 2} <= actual.keys()
    for name, value in actual.items():
        if name.endswith("scale_embeddings"):  # true stands for the library's sqrt(width)
            assert value == 1 and expected[name] == pytest.approx(directory.config.width**0.5)
        elif name.endswith("encodings"):  # the tables may differ in length
            np.testing.assert_allclose(value[:100], expected[name][:100], atol=1e-4)
        else:
            np.testing.assert_allclose(value, expected[name], rtol=1e-6, err_msg=name)

import json
from dataclasses import replace

import pytest

from tests.builders import build_model_config
from trunsum.errors import UserError
from trunsum.models.config import ModelConfig


def test_config_round_trips_through_json():
    config = replace(build_model_config(copy=True), start_token=1, output_bias=True, norm_eps=1e-12)
    config = replace(config, decoder=replace(config.decoder, doubled_layers=(0,)))
    assert ModelConfig.from_dict(json.loads(json.dumps(config.to_dict())), "model") == config


def test_keys_of_imported_models_are_optional():
    stored = build_model_config().to_dict()
    del stored["start_token"], stored["output_bias"], stored["norm_eps"]
    del stored["decoder"]["doubled_layers"]
    assert ModelConfig.from_dict(stored, "model") == build_model_config()


def test_unknown_key_is_reported_with_its_location():
    stored = build_model_config().to_dict()
    stored["encoder"]["lora_rank"] = 8
    with pytest.raises(UserError, match=r"config\.json: model\.encoder: unknown key 'lora_rank'"):
        ModelConfig.from_dict(stored, "config.json: model")

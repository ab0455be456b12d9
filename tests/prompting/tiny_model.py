"""A random causal model with a byte tokenizer, made without a download."""

import tokenizers
import torch
import transformers

CONTEXT_LENGTH = 600
CHAT_TEMPLATE = (
    "<|user|>{{ messages[0].content }}<|end|>{% if add_generation_prompt %}<|bot|>{% endif %}"
)


def save_causal_model(directory, model_type="llama", template=CHAT_TEMPLATE):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {byte: index for index, byte in enumerate(sorted(byte_level.alphabet()))}
    byte_tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    byte_tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    byte_tokenizer.decoder = tokenizers.decoders.ByteLevel()
    byte_tokenizer.add_special_tokens(["<|end|>", "<|user|>", "<|bot|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer, eos_token="<|end|>"
    )
    tokenizer.chat_template = template
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        model_type,
        **sizes,
        intermediate_size=32,
        num_key_value_heads=2,
        vocab_size=len(tokenizer),
        max_position_embeddings=CONTEXT_LENGTH,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=0.5,  # large weights make the output depend on the input
    )
    torch.manual_seed(1)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)

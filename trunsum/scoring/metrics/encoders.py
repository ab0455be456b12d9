"""Load the pretrained encoders of BERTScore, LaSE and rankers. Only then is torch imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from trunsum.errors import ParameterError
from trunsum.runtime.requirements import import_optional

EXTRA = "semantic"


@lru_cache(maxsize=1)
def load_token_encoder(name: str, parameter: str) -> tuple[Any, Any]:
    """Return the tokenizer and the encoder of the hub name or directory `name`.

    An error names `parameter` as the source of `name`.
    """
    transformers, torch = (import_optional(module, EXTRA) for module in ("transformers", "torch"))
    with _wrap_load_errors(parameter, name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    return tokenizer, encoder.to("cuda" if torch.cuda.is_available() else "cpu").eval()


@lru_cache(maxsize=1)
def load_sentence_encoder(name: str) -> Any:
    """Return the sentence-transformers model with the hub name or directory `name`."""
    library = import_optional("sentence_transformers", EXTRA)
    with _wrap_load_errors("lase_model", name):
        return library.SentenceTransformer(name, trust_remote_code=False)


@contextmanager
def _wrap_load_errors(parameter: str, name: str) -> Iterator[None]:
    logging = import_optional("transformers", EXTRA).logging
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # it would list the weights of an unused head
    try:
        yield
    except Exception as error:  # the hub, file formats and models raise unrelated types
        cause = next(iter(str(error).strip().splitlines()), repr(error))
        raise ParameterError(f"cannot load `{parameter}` {name}: {cause}", parameter) from error

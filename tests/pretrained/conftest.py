import functools

import pytest


@pytest.fixture(scope="session")
def get_hf_directory(tmp_path_factory):
    """A function that returns the directory of a random Hugging Face model of a variant."""
    from tests.pretrained.hf_models import save_hf_model

    return functools.cache(lambda variant: save_hf_model(tmp_path_factory.mktemp(variant), variant))


@pytest.fixture(scope="session")
def get_imported_directory(get_hf_directory):
    from trunsum.pretrained.import_model import import_model

    @functools.cache
    def import_variant(variant, **options):
        destination = get_hf_directory(variant).with_name(
            "-".join(["imported", *map(str, options.values())])
        )
        import_model(str(get_hf_directory(variant)), destination, **options)
        return destination

    return import_variant

import pytest

from trunsum.kernels import backend


@pytest.fixture(params=["plain", "triton"])
def backend_name(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    backend.select_backend(request.param)  # autouse fixtures, which reset it, have already run
    return request.param

import pytest

from tuckerops import _C


@pytest.fixture(params=_C.instruction_sets())
def instruction_set(request):
    before = _C.instruction_set()
    _C.use_instruction_set(request.param)
    yield request.param
    _C.use_instruction_set(before)

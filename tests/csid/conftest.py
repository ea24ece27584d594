from tests.ops.conftest import instruction_set

__all__ = ["instruction_set"]

"""Random tensors."""


def seed_dtype() -> str:
    return "int32"

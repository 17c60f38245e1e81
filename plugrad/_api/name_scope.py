"""`name_scope`."""

from contextvars import ContextVar

from plugrad_core.types.errors import ArgumentTypeError

# Those of the open blocks, innermost last.
_prefixes = ContextVar[tuple[str, ...]]("plugrad_name_scopes", default=("",))


class name_scope:
    """A block that gives its path among the blocks around it, such as "encoder/attention/".

    Ops have no names in plugrad, and a variable keeps the name that it is given. A `name` that ends
    in "/" is a whole path, and "" returns to the top.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"name_scope takes a string, not {name!r:.60}.")
        self.name = name

    def __enter__(self) -> str:
        outer = _prefixes.get()
        is_whole = not self.name or self.name.endswith("/")
        prefix = self.name if is_whole else f"{outer[-1]}{self.name}/"
        _prefixes.set((*outer, prefix))
        return prefix

    def __exit__(self, *exception: object) -> None:
        _prefixes.set(_prefixes.get()[:-1] or ("",))

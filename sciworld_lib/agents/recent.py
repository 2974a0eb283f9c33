"""What an adapter remembers of a stream, which can be of any length."""

from collections import OrderedDict
from typing import TypeVar

_Value = TypeVar("_Value")
_KEPT = 10_000


class Recent(OrderedDict[str, _Value]):
    """Forgets its oldest entry when it is full. A CLI repeats a request soon, or never."""

    def __setitem__(self, key: str, value: _Value) -> None:
        super().__setitem__(key, value)
        if len(self) > _KEPT:
            self.popitem(last=False)

    def is_new(self: "Recent[None]", key: str) -> bool:
        """Remembers the key."""
        is_new = key not in self
        self[key] = None
        return is_new

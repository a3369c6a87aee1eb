"""Cheap pickling for objects that hold something for each of up to 100,000 features.

Beam pickles an element again at each step that it passes, only to learn its size, and walks every object in a
side input to weigh it. Most of those steps never look at the features.
"""

import pickle
from typing import TYPE_CHECKING, Any, ClassVar

_PICKLED = "_pickled"


class PickledOnce:
    """A dataclass whose field `bulky` travels as bytes, which are made once and opened at its first use."""

    bulky: ClassVar[str]

    def bulk_changed(self) -> None:
        """Whatever changes that field must call this afterwards."""
        vars(self).pop(_PICKLED, None)

    def __getstate__(self) -> dict[str, Any]:
        if _PICKLED not in vars(self):
            vars(self)[_PICKLED] = pickle.dumps(getattr(self, self.bulky))
        return {name: value for name, value in vars(self).copy().items() if name != self.bulky}

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name != self.bulky:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self).setdefault(name, pickle.loads(vars(self)[_PICKLED]))

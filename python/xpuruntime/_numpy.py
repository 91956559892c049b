"""NumPy, imported on first use: its import is slow, and its BLAS starts threads."""

from typing import TYPE_CHECKING

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _LazyNumPy:
        _module = None  # kept, since nothing can be imported while the interpreter exits

        def __getattr__(self, name):
            if self._module is None:
                import numpy

                self._module = numpy
            value = getattr(self._module, name)
            setattr(self, name, value)
            return value

    np = _LazyNumPy()

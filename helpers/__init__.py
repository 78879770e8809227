"""Concept activation vectors, fast, with statistics that hold.

The names in `__all__` are public, with those of `helpers.acam`, `helpers.data`, `helpers.medical`,
`helpers.plots`, `helpers.notebook` and `helpers.integrations`. They load on first use,
so the command starts without PyTorch. `__init__.pyi` says where each one lives.
"""

import lazy_loader

_SUBMODULES = {"acam", "data", "integrations", "medical", "notebook", "plots"}

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in _SUBMODULES]

"""Build, rebalance, re-split and audit visual question answering datasets.

Public names are listed in `__init__.pyi` and imported lazily, so that the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

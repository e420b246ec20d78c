"""Siamese and triplet learning, from a folder of photos to a recogniser that you can trust.

Each name is imported on first use, so that recognising with a finished model never loads PyTorch.
`__init__.pyi` lists the names, for that and for type checkers alike.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

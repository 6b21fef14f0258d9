"""Comparative-effectiveness studies on OMOP CDM databases.

The public names are listed in __init__.pyi. Each loads on first use, so that the command line
starts without the numerical libraries.
"""

import lazy_loader

__version__ = "0.6.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

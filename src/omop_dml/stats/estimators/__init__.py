"""Each estimator, as a function of a sample and its fitted models. See docs/methods.md.

The modules load on first use, so that `methods` can name them without the numerical libraries.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

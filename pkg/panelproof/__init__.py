"""Panel data: inference by R, checked by a second engine, and forecasts raced without leakage."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that importing the package costs nothing and starts nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""`pp.datasets` and `pp.deep`. lazy_loader finds a module's attributes, and not its unloaded submodules."""

from panelproof.data import datasets
from panelproof.predict import deep

__all__ = ["datasets", "deep"]

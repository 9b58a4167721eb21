"""Keras networks for panels. TensorFlow loads with the first fit, not with this module."""

from typing import Any

import lazy_loader

from panelproof.extras import require

_load, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "ablation": ["ABLATIONS", "Ablation", "ablate"],
        "examples": ["Sequences"],
        "explanation": ["Explanation", "plot_rankings"],
        "network": ["Network", "load"],
        "search": ["Search"],
        "settings": ["ARCHITECTURES"],
        "windows": ["sequences"],
    },
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        require("deep", f"pp.deep.{name}")
    return _load(name)

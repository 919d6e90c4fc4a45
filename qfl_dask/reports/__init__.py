"""What qfl shows people: summaries, pictures and pages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["pictures"])

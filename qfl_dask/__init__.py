"""Labels and maps from remote-sensing imagery, from few examples, on Dask."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so a command waits for no library in vain.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

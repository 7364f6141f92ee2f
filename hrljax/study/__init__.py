"""Monte Carlo studies: the study file, the runner, the store, and statistics over the results."""

import lazy_loader

# `__init__.pyi` lists the names. Reading a study file needs neither JAX nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

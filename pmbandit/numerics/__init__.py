"""Array kernels in Numba. Nothing here knows of PyMC, pandas, xarray or labels."""

"""The same folds on the workers of a Dask cluster. Only `link.py` imports Dask."""

"""Many runs of one notebook, on Dask."""

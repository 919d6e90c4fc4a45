"""Jobs on Dask: grids of blocks, the stages that store them, and one runner for all of them."""

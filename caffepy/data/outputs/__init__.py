"""HDF5 files that all ranks write together."""

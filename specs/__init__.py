"""The zoo, shipped as `cnnspec.specs`."""

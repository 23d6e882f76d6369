"""The grammar files, shipped as `cnnspec.grammar`."""

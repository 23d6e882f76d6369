"""Many checks in one call: the specs in a folder or a repository, two versions of each, or a sweep of values."""

"""Evidence that a spec computes what it says: generated specs, revealing weights, and comparisons of models."""

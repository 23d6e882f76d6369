"""Training and evaluating classifiers. Evaluating needs no PyTorch, so this imports nothing."""

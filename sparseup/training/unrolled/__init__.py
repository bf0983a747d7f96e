"""Training of the unrolled coder and of its degradation estimator."""

"""Training state-space networks."""

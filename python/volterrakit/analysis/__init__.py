"""What is done with fitted models."""

"""The trainer of models with one hidden layer."""

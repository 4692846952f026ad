"""Recordings and saved models on disk."""

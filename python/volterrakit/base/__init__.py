"""What needs no knowledge of models: checks on settings, limits, threads, files and algebra."""

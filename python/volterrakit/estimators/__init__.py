"""The public classes. Each checks its settings, calls a trainer and keeps the system."""

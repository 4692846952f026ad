"""Models with one hidden layer, spike outputs and principal modes."""

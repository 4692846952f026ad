"""The trainer of models that are linear in their coefficients, under any loss and penalty."""

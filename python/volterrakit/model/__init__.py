"""What all models share: preparing to train, predicting, and describing themselves."""

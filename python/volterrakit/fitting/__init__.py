"""What trainers share: rows, losses, sums, folds, descent and the choice of a basis."""

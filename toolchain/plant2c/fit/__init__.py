"""What every fit shares: the study of a record, the optimiser, the stability gate and the choice."""

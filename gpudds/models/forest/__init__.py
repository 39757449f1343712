"""Random forests: bin the features once, grow whole trees on each worker, and predict where the rows lie."""

"""k-means: the starts, Lloyd's steps, and the estimator."""

"""Models fitted on sharded data: k-means, generalised linear models and random forests."""

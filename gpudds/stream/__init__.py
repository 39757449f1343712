"""Mergeable sketches, pipelines and task graphs for streams."""

"""Model formulas, through formulaic. They learn from all shards, and each shard makes its own rows."""

from gpudds.containers.formulas.design import Design
from gpudds.containers.formulas.tables import Source

__all__ = ["Design", "Source"]

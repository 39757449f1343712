"""Steps of PageRank's walk. The host must see each step's change, so a call takes one."""

from gpudds_kernels.arrays import Array
from gpudds_kernels.csr import SUM
from gpudds_kernels.cuda.graph_messages import Spreader, rank_step
from gpudds_kernels.graph_operations import RankTerms, Walked


def walk(
    spreader: Spreader, weights: Array | None, flow: Array, terms: RankTerms, enough: float, most: int
) -> Walked:
    flow = spreader(flow, SUM, weights, False)
    return Walked(1, flow, *rank_step(flow, *terms))

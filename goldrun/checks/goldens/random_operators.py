"""Finds the tensors that depend on random numbers, and so have no golden."""

from collections.abc import Callable, Collection, Iterable

from goldrun.models.network import Network

_ADVICE = ", so no two runs agree. Set the input that scales that noise to 0, or export the noise as an input"


def _noise_sources(network: Network, silent: Collection[str]) -> dict[str, str]:
    """Maps each random tensor to the operator that draws its numbers. A `silent` tensor or a shape stops them."""
    sources: dict[str, str] = {}
    for node in network.nodes:
        inherited = next((sources[name] for name in node.reads if name in sources), None)
        source = node.name if node.is_random else inherited
        if source and node.op_type not in ("Shape", "Size"):
            sources |= {name: source for name in node.outputs if name not in silent}
    return sources


def random_tensors(network: Network, zeros_among: Callable[[list[str]], Iterable[str]]) -> dict[str, str]:
    """Says why each random tensor has no golden. A product that `zeros_among` finds to be all zeros is not random."""
    products = [name for name in _noise_sources(network, ()) if network.nodes[network.producers[name]].op_type == "Mul"]
    return {
        name: f"it depends on the random numbers of {source}{_ADVICE if name in network.outputs else ''}"
        for name, source in _noise_sources(network, set(zeros_among(products)) if products else ()).items()
    }

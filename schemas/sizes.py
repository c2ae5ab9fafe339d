"""Named sizes. An exporter may name one as a sum of others: `past_length + 1`."""

from collections.abc import Mapping


def terms_of(dim: str) -> list[str]:
    return [term.strip() for term in dim.split("+") if not term.strip().isdecimal()]


def size_of(dim: int | str | None, sizes: Mapping[str, int]) -> int | str | None:
    """Returns a dimension's size. A name that has no size stays as it is."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes or not all(term in sizes for term in terms_of(dim)):
        return sizes.get(dim, dim)
    return sum(sizes[term] if term in sizes else int(term) for term in map(str.strip, dim.split("+")))

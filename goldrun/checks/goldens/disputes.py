"""Finds the outputs on which there can be no verdict, because two implementations disagree about their goldens."""

from dataclasses import replace

from goldrun.checks.tensors import Pairing
from goldrun.schemas.errors import first_few
from goldrun.schemas.graphs import Dispute
from goldrun.schemas.records import Goldens
from goldrun.tensors.manifest import TensorFolder


def _sentence(dispute: Dispute, output: str) -> str:
    first, second = dispute.implementations
    key = dispute.operators[0] if len(dispute.operators) == 1 else dispute.op_type
    return (
        f"output {output!r} cannot be checked: {first} and {second} disagree on {first_few(dispute.operators, 3)} "
        f"({dispute.op_type}) by {dispute.distance:.2g}, which moves it past its limit. Say which is right, with "
        f"golden.trust: {{{key!r}: {first}}} or {{{key!r}: {second}}}"
    )


def disputed_outputs(goldens: Goldens, pairing: Pairing) -> dict[str, str]:
    """Says why each such output is unchecked. One that is wrong by either implementation is left to fail."""
    found: dict[str, str] = {}
    for number, dispute in enumerate(goldens.review.disputes):
        assert goldens.review_folder
        other, ours = TensorFolder.read(goldens.review_folder / str(number)), pairing.outputs_in(pairing.outputs, 0)
        moved = replace(pairing.judge).judge(0, pairing.outputs_in(other, 0))
        if moved := {name: each for name, each in moved.items() if each.breaches}:
            by_each = [replace(pairing.judge, goldens=side).judge(0, ours) for side in (pairing.goldens, other)]
            for name in moved:
                if any(name in each and not each[name].breaches for each in by_each):
                    found.setdefault(name, _sentence(dispute, name))
    return found

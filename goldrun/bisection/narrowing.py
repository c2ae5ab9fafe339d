"""Chooses what to try next from what has been tried. It keeps no other state, so a bisection can be resumed."""

from collections import Counter
from collections.abc import Sequence

from goldrun.schemas.bisections import Candidate, Judgement, Try

#: An answer rests on this many tries that agree, on each side of it. No candidate gets more than the second number.
_AGREEING, _MOST_TRIES = 2, 4


class Narrowing:
    """The candidates begin with the good end and finish with the bad end, and each comes after its parents."""

    def __init__(self, candidates: Sequence[Candidate], tries: Sequence[Try]) -> None:
        self._candidates = candidates
        self._votes: dict[str, Counter[Judgement]] = {each.id: Counter() for each in candidates}
        for attempt in tries:
            self._votes[attempt.candidate][attempt.judgement] += 1
        #: Bit n is set if candidate n is this one or one of its ancestors.
        self._ancestry: dict[str, int] = {}
        self._suspects = (1 << len(candidates)) - 1
        for index, each in enumerate(candidates):
            ancestry = 1 << index
            for parent in each.parents:
                ancestry |= self._ancestry.get(parent, 0)
            self._ancestry[each.id] = ancestry
            if (judgement := self.judgement_of(each)) in ("good", "bad"):
                self._suspects &= ancestry if judgement == "bad" else ~ancestry

    def judgement_of(self, candidate: Candidate) -> Judgement | None:
        """The majority of its tries decides, or in a tie the first."""
        votes = self._votes[candidate.id]
        return next((each for each, _ in votes.most_common() if each != "skipped"), "skipped" if votes else None)

    @property
    def suspects(self) -> list[Candidate]:
        """Lists those that may be the first bad one. The last is known to be bad."""
        return [each for index, each in enumerate(self._candidates) if self._suspects >> index & 1]

    @property
    def last_good(self) -> list[Candidate]:
        """Lists the suspects' parents that were tried and found good."""
        parents = {parent for each in self.suspects for parent in each.parents}
        return [each for each in self._candidates if each.id in parents and self.judgement_of(each) == "good"]

    def _best_split(self) -> Candidate | None:
        """Halves the suspects. After a skip it halves the longest untried stretch, as broken commits lie together."""
        below = {each: (self._ancestry[each.id] & self._suspects).bit_count() for each in self.suspects}
        taken = {0, *(count for each, count in below.items() if self._votes[each.id])}
        untried = [each for each in below if not self._votes[each.id]]
        return max(untried, key=lambda each: min(abs(below[each] - count) for count in taken), default=None)

    def _is_settled(self, candidate: Candidate) -> bool:
        votes = self._votes[candidate.id]
        return max(votes["good"], votes["bad"]) >= _AGREEING or votes.total() >= _MOST_TRIES

    def next_to_try(self) -> Candidate | None:
        """Once nothing is left to halve, both sides of the answer are rerun. If one changes, the search goes on."""
        border = [each for each in (*self.suspects[-1:], *self.last_good) if each != self._candidates[0]]
        return self._best_split() or next((each for each in border if not self._is_settled(each)), None)

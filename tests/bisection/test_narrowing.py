"""The search by itself, against an oracle that knows the first bad candidate."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldrun.bisection.narrowing import Narrowing
from goldrun.schemas.bisections import Candidate, Try


def graph(parents):
    return [Candidate(str(n), "commit", str(n), tuple(map(str, own))) for n, own in enumerate(parents)]


def line(count):
    return graph([(), *((n,) for n in range(count))])


def search(candidates, answer):
    """`answer` gets a candidate's number, and how often that was tried before. Returns the suspects and the tries."""
    tries, numbers = [Try("0", "good", ""), Try(candidates[-1].id, "bad", "")], [0, len(candidates) - 1]
    while candidate := (narrowing := Narrowing(candidates, tries)).next_to_try():
        tries.append(Try(candidate.id, answer(number := int(candidate.id), numbers.count(number)), ""))
        numbers.append(number)
    return [int(each.id) for each in narrowing.suspects], numbers


def test_any_of_64_is_found_in_8_steps_and_both_sides_are_rerun():
    for first in range(1, 65):
        suspects, tried = search(line(64), lambda n, _, first=first: "bad" if n >= first else "good")
        assert (suspects, len(set(tried))) == ([first], 8)
        assert {n for n in tried if tried.count(n) == 2} == {first - 1, first} - {0}


@pytest.mark.parametrize("first", [1, 20, 33, 64])
def test_one_wrong_answer_anywhere_is_outvoted(first):
    for liar in range(1, 64):

        def answer(n, before, liar=liar):
            return "bad" if (n >= first) != (n == liar and not before) else "good"

        assert search(line(64), answer)[0] == [first]


def test_a_bad_end_that_was_a_fluke_blames_nothing():
    assert search(line(9), lambda *_: "good")[0] == []


def test_a_broken_stretch_is_left_quickly_and_is_suspect_only_if_it_borders_on_the_fault():
    def with_first(first):
        return search(line(64), lambda n, _: "skipped" if 24 <= n <= 40 else "bad" if n >= first else "good")

    suspects, tried = with_first(55)
    assert (suspects, len([n for n in tried if 24 <= n <= 40]) <= 2) == ([55], True)
    assert with_first(30)[0] == list(range(24, 42))


@given(st.data())
def test_the_first_bad_commit_is_found_among_branches_and_merges(data):
    parents = [()]
    for n in range(1, data.draw(st.integers(1, 25))):
        parents.append(tuple(data.draw(st.sets(st.integers(0, n - 1), min_size=1, max_size=2))))
    parents.append(tuple(n for n in range(len(parents)) if not any(n in own for own in parents)))
    first = data.draw(st.integers(1, len(parents) - 1))

    def is_bad(n):
        return n == first or any(map(is_bad, parents[n]))

    assert search(graph(parents), lambda n, _: "bad" if is_bad(n) else "good")[0] == [first]

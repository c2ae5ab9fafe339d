"""Reads a stored case's ranking and precision search, and adds the words that the renderings show."""

from typing import Any

from pydantic import TypeAdapter

from goldrun.schemas.diagnoses import Attempt, Remedy
from goldrun.schemas.rankings import Ranking
from goldrun.store.runs import Row

_RANKING, _REMEDY, _ATTEMPTS = TypeAdapter(Ranking), TypeAdapter(Remedy), TypeAdapter(list[Attempt])


def ranking_of(row: Row) -> Ranking | None:
    return _RANKING.validate_json(row["ranking"]) if row["ranking"] else None


def remedy_of(row: Row) -> Remedy | None:
    return _REMEDY.validate_json(row["remedy"]) if row["remedy"] else None


def search_details(row: Row) -> dict[str, Any]:
    """Returns what ranking.js draws."""
    ranking, remedy, attempts = ranking_of(row), remedy_of(row), _ATTEMPTS.validate_json(row["attempts"] or "[]")
    found: dict[str, Any] = {"attempts": [vars(each) | {"change": each.change} for each in attempts]}
    if ranking:
        found["ranking"] = _RANKING.dump_python(ranking) | {"headline": ranking.headline, "lines": ranking.lines}
    if remedy:
        shown = ("config_lines", "headline", "cost", "unmet", "build_hash")
        found["remedy"] = {name: getattr(remedy, name) for name in shown}
    return found

"""The ranking and the search on a case's page."""

import pytest
from playwright.sync_api import expect

from tests.diagnosis.test_ranking import CHAIN, WEIGHTS, chain

NASTY = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_the_ranking_its_histogram_and_the_search_are_drawn_with_names_as_text(served, opened):
    keys = chain(served) | {"gates": {"relative_euclidean_distance": 0.05}}
    served.model(CHAIN.replace("[second]", f'["{NASTY}"]'), WEIGHTS)
    run = served.run(**keys, diagnose={"search": True, "search_recipes": "static", "search_margin": 1})
    page = opened(run.report)
    expect(page.locator("#ranking li").first).to_contain_text(f"{NASTY} (MatMul) alone moves the outputs")
    bars, histogram = (page.locator("#ranking .chart").nth(place) for place in (0, 1))
    expect(bars.locator(".ytick")).to_have_text([NASTY, "first", "third"], use_inner_text=False)
    expect(histogram.locator(".annotation-text")).to_have_text(["lowest", "highest"])
    expect(page.locator("#remedy pre")).to_contain_text(NASTY)
    expect(page.locator("#remedy tbody tr").first).to_contain_text("1 in float32passed")

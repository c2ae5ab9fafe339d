"""Opens goldrun's pages in a browser, and does on their charts what a reader does."""

from contextlib import contextmanager
from itertools import combinations

from playwright.sync_api import expect


@contextmanager
def watched_page(browser, width=1280, origin="file:", **device):
    """Any error, dialog or request to another origin fails the test."""
    page, trouble = browser.new_page(viewport={"width": width, "height": 800}, **device), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(origin) or trouble.append(request.url))
    expect.set_options(timeout=60_000)
    page.set_default_timeout(60_000)
    page.trouble = trouble
    yield page
    page.close()
    assert trouble == []


def chart_of(page, place):
    """Returns the first chart in the place, in the middle of the screen, once it is drawn."""
    chart = page.locator(f"{place} .chart").first
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    chart.locator(".point").first.wait_for(state="attached")
    return chart


def click_point(page, place, index, tap=False):
    box = chart_of(page, place).locator(".trace").first.locator(".point").nth(index).bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if tap:
        page.touchscreen.tap(*middle)
    else:
        page.mouse.move(*middle)
        page.locator(f"{place} .hovertext").wait_for()
        page.mouse.click(*middle)


def overprinted(chart):
    """Returns the pairs of texts that a reader sees on top of each other."""
    texts = chart.locator("text").evaluate_all(
        """texts => texts.filter(text => text.textContent && getComputedStyle(text).visibility === 'visible')
                         .map(text => ({text: text.textContent, ...text.getBoundingClientRect().toJSON()}))"""
    )
    assert len(texts) > 4

    def overlap(a, b, low, high):
        return min(a[high], b[high]) - max(a[low], b[low])

    pairs = combinations(texts, 2)
    return [
        (a["text"], b["text"])
        for a, b in pairs
        if overlap(a, b, "left", "right") > 1 < overlap(a, b, "top", "bottom") - 3
    ]

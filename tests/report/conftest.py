import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.boards import need


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=["--disable-gpu"])


@pytest.fixture
def opened(browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    expect.set_options(timeout=60_000)

    def open_case(report):
        (case_id,) = pq.read_table(report / "cases.parquet")["case_id"].to_pylist()
        page.goto(f"{(report / 'report.html').as_uri()}#case={case_id}")
        return page

    yield open_case
    assert trouble == []
    page.close()

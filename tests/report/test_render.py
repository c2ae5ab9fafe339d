"""report.html in Chromium, and the two summaries through other people's parsers."""

import math
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from goldrun.report.render import render
from goldrun.store.layout import Store
from tests.stored import case, write_report

NASTY = "<img src=x onerror=alert(1)></script>*a*|[b](http://c.d) @e #1 &amp; \x1b{{7*7}}"
CULPRIT = {"operator": NASTY, "op_type": "Conv", "piece": [NASTY, "relu"], "tensor": "t4321", "sample": 0, "heirs": 678}
CULPRIT |= {
    "kind": "channel",
    "evidence": "it is in index 3",
    "local_error": 0.5,
    "allowance": 1e-3,
    "reproducer": None,
}


def tensors():
    for n in range(5000):
        row = {"case_id": "bad", "tensor": f"t{n}", "op": f"op{n}", "op_type": "Relu", "sample": 0, "position": n}
        row |= {"status": "passed", "relative_euclidean_distance": 1e-9 * n, "local_error": 1e-7, "culprit": False}
        fault = {"op": NASTY, "op_type": "Conv", "culprit": True, "diagnosis": "channel", "local_error": 0.5}
        fault |= {"status": "failed", "channel_axis": 1, "channel_errors": [0, 0, 0, 1.0, math.nan]}
        gap = {"status": "not_dumped", "reason": "fused away", "relative_euclidean_distance": None, "local_error": None}
        yield row | {4321: fault, 7: gap, 77: {"relative_euclidean_distance": math.nan}}.get(n, {})
        if n == 9:
            yield row | {"sample": 1, "status": "failed", "relative_euclidean_distance": 0.25}


def operators():
    def row(level, name, time, waste, **more):
        own = {"level": level, "name": name, "time": time, "waste": waste, "raw_time": time * 1e10, "raw_flops": 1e7}
        return {"case_id": "bad", **own, "intensity": 5.0, "bound": "compute", **more}

    yield row("total", "total", 1.0, 0.4, peak_flops=1e11, peak_bandwidth=1e10, peak_source="config")
    yield from (row("category", "Conv", 0.7, 0.1), row("op", NASTY, 0.7, 0.1))
    yield from (row("category", "Relu", 0.3, 0.3), row("op", "op1", 0.3, 0.3))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Twenty nights, with a step on the tenth and a failure from the eighteenth; then a sweep of a hundred cases."""
    store = Store(tmp_path_factory.mktemp("store"))
    for night in range(20):
        status = "failed" if night >= 17 else "passed"
        write_report(
            store, night, [case("bad", status=status, latency_p50_ms=10.0 + 2 * (night >= 10) + night % 2 / 50)]
        )
    waiver = {"reason": "known", "until": "2030-01-01"}
    cases = [
        case(
            "bad", label=NASTY, device=NASTY, status="failed", reason="too far", culprits=[CULPRIT], latency_p50_ms=12.0
        ),
        case("down", device="board", status="error", reason="No link", latency_p50_ms=None, output_distance=None),
        case("known", params={"N": 0}, status="failed", reason="too slow", waived=True, waiver=waiver, notes=[NASTY]),
        case("emulated", params={"N": -1}, latency_p50_ms=0.1, output_distance=1e-9, precision_emulated=True),
        case("fast", params={"N": 1}, latency_p50_ms=1.0, output_distance=0.1),
        case("exact", params={"N": 2}, latency_p50_ms=9.0, output_distance=0.0),
        *(case(f"n{n}", params={"N": n}, latency_p50_ms=10.0 + n) for n in range(3, 97)),
    ]
    timings = [{"case_id": "bad", "latency_ms": 12 + n / 100, "warmup": n < 2} for n in range(32)]
    counters = [{"case_id": "bad", "event": "PAPI_SP_OPS", "note": "This CPU lacks it."}]
    folder = write_report(store, 20, cases, tensors=tensors(), ops=operators(), timings=timings, counters=counters)
    render(store, folder, folder)
    return folder


@pytest.fixture
def page(browser, report):
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(report.as_uri()) or trouble.append(request.url))
    expect.set_options(timeout=60_000)
    page.goto((report / "report.html").as_uri())
    yield page
    assert (trouble, page.locator("img, a[href^=http]").count()) == ([], 0)
    page.close()


def plotted(page, place):
    page.locator(place).scroll_into_view_if_needed()
    page.wait_for_selector(f"{place} .main-svg")
    return page.locator(f"{place} .chart").evaluate("chart => chart.data")


def test_a_failure_leads_to_its_operator_in_a_table_that_sorts_and_filters(page):
    expect(page.locator("#overview header")).to_contain_text("97 passed, 1 failed, 1 waived, 1 ended in an error")
    first = page.locator(".problem").first
    expect(first).to_contain_text(f"{NASTY} (Conv) is at fault: one bad channel.")
    expect(first).to_contain_text("This has lasted since 2026-03-18, for 4 runs.")
    expect(page.locator("#grid tbody tr").first).to_be_in_viewport()
    assert [each["customdata"] for each in plotted(page, "#trade-offs") if "best" in each["name"]] == [
        ["fast", "exact"]
    ]

    first.locator(".sentence").click()
    expect(page.locator("section[aria-current]")).to_be_in_viewport()
    expect(page.locator("tr[aria-current]")).to_contain_text("culprit: channel")
    assert plotted(page, "section.culprit")[0]["y"] == [0, 0, 0, 1, 1.2]
    assert [each["x"] for each in plotted(page, "#errors") if each["name"] == "culprit"] == [[4321]]

    names = page.locator("#tensors tbody td:nth-child(2)")
    page.get_by_role("button", name="accumulated", exact=True).click()
    assert names.all_text_contents()[:3] == ["t77", "t9", "t4999"]
    page.get_by_role("button", name="accumulated", exact=True).click()
    page.get_by_role("button", name="Next").click()
    assert names.first.text_content() == "t22"
    page.get_by_label("Search tensors").fill("RELU op499")
    assert names.all_text_contents() == ["t499", *(f"t499{n}" for n in range(10))]
    page.get_by_label("Search tensors").fill("")
    page.get_by_label("Show tensors").select_option("not compared")
    assert names.all_text_contents() == ["t7"]
    expect(page.locator("#gaps")).to_contain_text("1 tensor: fused away")

    tree = page.locator("#operators tbody td:first-child")
    page.get_by_role("button", name="by wasted time").click()
    page.locator("#operators").get_by_role("button", name="Conv").first.click()
    assert tree.all_text_contents() == ["Relu", "Conv", NASTY]
    assert sum(plotted(page, "#latency")[0]["y"]) == 30
    assert plotted(page, "#roofline")[0]["x"][1] == 10
    expect(page.locator("#counters")).to_contain_text("This CPU lacks it.")
    assert len(plotted(page, "#trends")[0]["y"]) == 21
    expect(page.locator("#trends .annotation")).to_contain_text("2026-03-11: +")

    page.emulate_media(color_scheme="dark")
    page.wait_for_function("() => document.querySelector('#trends .chart').layout.paper_bgcolor === '#1a2029'")
    page.go_back()
    page.locator(".problem.error .sentence").click()
    expect(page.locator("#gaps")).to_contain_text("Nothing was compared")


def test_a_model_without_modules_has_no_tree_of_them(page):
    page.locator(".problem .sentence").first.click()
    expect(page.locator("#tensors")).to_be_visible()
    assert page.locator("#modules").count() == 0


@pytest.mark.slow
def test_the_tree_of_modules_folds_error_and_time_and_opens_down_to_the_culprit(page, report):
    odd = "<img src=x onerror=alert(1)>"
    made = [  # Each has a module, the classes down to it, the modules that return it, its error and its local error.
        ("stem.conv", ["Net", "Stem", "Conv2d"], ["stem", "stem.conv"], 1e-6, 1e-6),
        (f"layers.0.{odd}", ["Net", None, "Block", odd], [f"layers.0.{odd}"], 0.5, 0.25),
        ("layers.0", ["Net", None, "Block"], ["layers.0"], 0.125, 1e-7),
        ("layers.1.fc", ["Net", None, "Block", "Linear"], ["", "layers", "layers.1", "layers.1.fc"], math.nan, None),
    ]
    keys = ("module", "module_types", "returned_by", "relative_euclidean_distance", "local_error")
    tensors = [
        {"case_id": "host", "tensor": f"t{n}", "sample": 0, "position": n, **dict(zip(keys, row, strict=True))}
        for n, row in enumerate(made)
    ]
    times = {"stem.conv": 1e9, f"layers.0.{odd}": 2e9, "layers.0": 1e9, "layers.1.fc": 4e9, None: 2e9}
    ops = [{"level": "total", "raw_time": 2e10}, {"level": "category", "name": "Conv", "raw_time": 1e10}]
    ops += [{"level": "op", "name": "kernel", "module": module, "raw_time": time} for module, time in times.items()]
    culprit = CULPRIT | {"operator": "node_7", "tensor": "t1", "module": f"layers.0.{odd}", "module_type": "Conv2d"}
    cases = [case(status="failed", reason="too far", culprits=[culprit | {"line": "net.py:9", "step": "runtime"}])]
    store = Store(report / "other store")  # The page may load only what lies below the report.
    folder = write_report(store, 0, cases, tensors=tensors, ops=[row | {"case_id": "host"} for row in ops])
    render(store, folder, folder)
    page.goto(f"{(folder / 'report.html').as_uri()}#case=host")

    def rows():
        return [row.locator("td").all_text_contents()[:4] for row in page.locator("#modules tbody tr").all()]

    fault = "one bad channel, introduced by the runtime"
    expect(page.locator("section.culprit h2")).to_have_text(f"At fault: layers.0.{odd} (Conv2d), net.py:9: {fault}")
    assert rows() == [
        ["the modelNet", "NaN", "0.25", "100.0%"],
        ["stemStem", "1.0e-6", "1.0e-6", "10.0%"],
        ["layers", "NaN", "0.25", "70.0%"],
        ["0Block", "0.13", "0.25", "30.0%"],
        [f"{odd}{odd}✕ {fault}", "0.5", "0.25", "20.0%"],
        ["1Block", "NaN", "–", "40.0%"],  # noqa: RUF001
    ]
    expect(page.locator("#modules")).to_contain_text("20.0% of the time was traced to no module.")
    page.locator("#modules").get_by_role("button", name="layers").click()
    assert [row[0] for row in rows()] == ["the modelNet", "stemStem", "layers✕ 1 culprit inside"]
    page.locator("#modules tbody tr").last.get_by_role("button", name="0.25").click()
    expect(page.locator("#tensors tr[aria-current]")).to_contain_text("t1")
    page.get_by_role("button", name="Open all").click()
    assert len(rows()) == 8


def test_junit_keeps_failures_errors_and_waivers_apart(report):
    (suite,) = ElementTree.parse(report / "junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["100", "1", "1", "1"]
    assert [each[0].tag for each in suite[:4]] == ["failure", "error", "skipped", "system-out"]
    assert suite[0].get("name") == NASTY.replace("\x1b", "\ufffd")


def test_the_summary_shows_names_as_text(report):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((report / "summary.md").read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    texts = [child.content for child in inline]
    assert NASTY.replace("\x1b", "") in [text.replace("\u200b", "") for text in texts]
    assert not any(live in text for text in texts for live in ("@e", "#1", "://"))
    assert sum(token.type == "tr_open" for token in tokens) == 51


def test_report_rebuilds_from_tables_that_lack_newer_columns(project):
    folder = write_report(project.store, 0, [case(), case("b", status="failed", reason="why")], tensors=[
        {"case_id": "host", "tensor": "y", "sample": 0, "position": 0, "status": "passed"}
    ])  # fmt: skip
    for name, column in (("tensors", "channel_errors"), ("cases", "waived")):
        pq.write_table(pq.read_table(folder / f"{name}.parquet").drop_columns(column), folder / f"{name}.parquet")
    done = project.call("report", "--store", "store")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "net: 1 passed, 1 failed")
    assert project.call("report", "--store", "store", "--out", "public").exit_code == 0
    for name in ("report.html", "junit.xml", "summary.md"):
        assert (folder / name).read_bytes() == (project.folder / "public" / name).read_bytes()

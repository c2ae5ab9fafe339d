"""The site in Chromium: from the first screen to an operator, to the night before, to a trend and to a comparison."""

import functools
import json
import shutil
import threading
from datetime import timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect

from goldrun.report.dashboard import build_dashboard
from goldrun.store.layout import Store
from tests.project import MLP, ROOT, WEIGHTS
from tests.report.pages import chart_of, click_point, overprinted, watched_page
from tests.report.test_render import NASTY
from tests.stored import START, case, write_report

LAST = 19
CULPRIT = {"operator": "resize", "op_type": "Resize", "piece": ["resize"], "tensor": "t1", "sample": 0, "heirs": 1}
CULPRIT |= {"kind": "border", "evidence": "its last row is wrong", "local_error": 0.3, "allowance": 1e-4}


def tables(case_id, is_bad):
    tensors = [
        {"tensor": f"t{n}", "op": op, "op_type": op.title(), "sample": 0, "position": n, "status": "passed"}
        | {"relative_euclidean_distance": 0.3 + n / 10 if is_bad and n else 1e-7, "is_output": n == 2}
        | {"local_error": 0.3 if is_bad and n == 1 else 1e-7, "culprit": is_bad and n == 1}
        for n, op in enumerate(("conv", "resize", NASTY))
    ]
    # The runtime has another name for the same operator on the bad night.
    times = {"conv": 6, "resize": 5 if is_bad else 2, NASTY: 1}
    ops = [
        {"level": "total", "name": "total", "raw_time": 1e10},
        {"level": "category", "name": "All", "raw_time": 1e10},
    ]
    ops += [{"level": "op", "name": f"{x}_{is_bad}", "operators": [x], "raw_time": ms * 1e9} for x, ms in times.items()]
    samples = [
        {"sample": n, "name": f"{n}.jpg", "golden_answer": "cat", "actual_answer": "dog" if is_wrong else "cat"}
        | {"score": 0.2 if is_wrong else 1.0, "changed": is_wrong}
        for n in range(25)
        for is_wrong in [is_bad and n == 23]
    ]
    found = {"tensors": tensors, "ops": ops, "samples": samples}
    return {name: [row | {"case_id": case_id} for row in rows] for name, rows in found.items()}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """The detector gets slower and larger on its tenth night. In the last, it fails on the board's new runtime."""
    store, runs = Store(tmp_path_factory.mktemp("store")), []
    for night in range(LAST + 1):
        is_bad, is_late = night == LAST, night >= 10
        own = {"name": "detector", "model_hash": "ab"[is_late] * 64, "latency_p50_ms": 10.0 + 2 * is_late}
        own |= {"peak_memory_mb": 200.0, "build_bytes": (40 + 10 * is_late) * 10**6, "top1": 1.0}
        own |= {"task": json.dumps({"kind": "classification", "reading": "y"})}
        fault = {"status": "failed", "reason": "too far", "culprits": [CULPRIT], "top1": 0.96} if is_bad else {}
        runtime = json.dumps({"version": "1.24" if is_bad else "1.23"})
        cases = [case(**own), case("board", device="board", runtime=runtime, **own | fault)]
        runs.append(write_report(store, night, cases, **tables("board", is_bad)).name)
        spoken = {"first_token_ms": 40.0, "tokens_per_s": 30.0, "token_agreement": 0.9, "mean_kl": 0.01}
        write_report(store, night + 0.01, [case(name=NASTY, label=NASTY, **spoken)])
    return build_dashboard(store, now=START + timedelta(days=LAST, hours=7)).page, runs


@pytest.fixture
def page(browser, zoo):
    with watched_page(browser, width=1400) as page:
        page.goto(zoo[0].as_uri())
        yield page
        assert page.locator("img").count() == 0


def follow_the_failure(page, runs):
    (news := page.locator("#news > li")).first.wait_for()
    expect(news).to_have_count(1)
    for text in ("newly failing", "resize (Resize) is at fault: a wrong border.", "detector, board"):
        expect(news).to_contain_text(text)
    expect(news.locator(".changed")).to_have_text("Changed with it: runtime version 1.23 → 1.24")
    news.locator(".sentence").click()
    expect(page.locator("section[aria-current] h2")).to_have_text("At fault: resize (Resize), with a wrong border")
    expect(page.locator("section[aria-current]")).to_be_in_viewport()
    expect(page.locator("#tensors tr[aria-current]")).to_contain_text("0.3")
    page.locator("a[rel=prev]").click()
    expect(page.locator("#provenance")).to_contain_text(runs[-2])
    expect(page.locator("#case h1")).to_have_text("passedboard")
    expect(page.locator("#tensors tr[aria-current] td[data-title=local]")).to_have_text("1.0e-7")
    chart_of(page, "#trends")


@pytest.mark.slow
def test_a_new_failure_leads_to_its_operator_and_to_the_night_before(page, zoo):
    expect(page.locator("#zoo thead th")).to_have_text(["", "host", "board"])
    expect(page.locator("#zoo tbody th a")).to_have_text([" ".join(NASTY.split()), "detector"])
    expect(page.locator("#zoo")).to_be_in_viewport()
    expect(page.locator("#stale")).to_contain_text("Nothing has run since")
    follow_the_failure(page, zoo[1])
    page.locator("a[rel=next]").click()
    expect(page.locator("#provenance")).to_contain_text(zoo[1][-1])
    page.get_by_role("link", name="Dashboard").click()
    page.get_by_role("link", name="before it, 2026-03-19").click()
    expect(page.locator("#provenance")).to_contain_text(zoo[1][-2])


def test_a_copy_works_below_any_prefix_of_a_plain_web_server(browser, zoo, tmp_path):
    shutil.copytree(zoo[0].parent, tmp_path / "bucket" / "some prefix")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        prefix = f"http://127.0.0.1:{server.server_port}/bucket/some%20prefix/"
        with watched_page(browser, origin=prefix) as page:
            page.goto(f"{prefix}index.html")
            follow_the_failure(page, zoo[1])
        server.shutdown()


def test_a_series_has_its_trends_with_steps_marked_and_points_that_lead_to_runs(page, zoo):
    page.locator("#news").get_by_role("link", name="detector, board").click()
    titles = ("median latency (ms)", "distance", "top-1", "peak memory (MB)", "size of the build (MB)")
    charts = page.locator("#detail .chart")
    expect(charts).to_have_count(len(titles))
    assert charts.evaluate_all("all => all.map(x => x.ariaLabel)") == [f"{title} over time" for title in titles]
    expect(page.locator("#steps li")).to_contain_text(["size of the build (MB) +25.0%, from 40 to 50", "(ms) +20.0%"])
    expect(page.locator("#steps li").first).to_contain_text("Changed with it: model aaaaaaaa → bbbbbbbb.")
    expect(chart_of(page, "#detail").locator(".annotation")).to_have_text("2026-03-11: +20.0%")
    assert charts.first.evaluate("chart => chart.data[0].customdata") == zoo[1]
    click_point(page, "#detail", 4)
    expect(page.locator("#provenance")).to_contain_text(f"{zoo[1][4]}case idboard")
    page.get_by_role("link", name="Trends of detector").click()
    expect(page.locator("#detail h1")).to_contain_text("detector, board")


def test_a_language_models_figures_have_trends_too(page):
    page.locator("#zoo tbody th a").first.click()
    expect(page.locator("#detail h1")).to_contain_text(NASTY)
    for title in ("first token (ms)", "tokens a second", "same tokens", "mean KL divergence"):
        expect(page.get_by_role("img", name=f"{title} over time")).to_be_attached()


def rows_of(page, place):
    return [row.locator("td").all_text_contents() for row in page.locator(f"{place} tbody tr").all()]


def test_any_two_runs_are_compared_down_to_operators_and_samples(page, zoo):
    page.locator("#news").get_by_role("link", name="compare").click()
    expect(page.locator("#changed dd")).to_have_text(["version: 1.23 → version: 1.24"])
    assert ["top-1", "100.0%", "96.0%", "-4 points"] in rows_of(page, "#figures")
    assert rows_of(page, "#operators")[0] == ["resize", "", "2", "5", "+3", "+150.0%"]
    assert rows_of(page, "#tensors")[0][1:] == [
        "t1",
        "resize",
        "1.0e-7",
        "0.4",
        "1.0e-7",
        "0.3",
        "0.3",
        "at fault in B",
    ]
    assert rows_of(page, "#samples")[0][:6] == ["23", "23.jpg", "cat", "dog", "1", "0.2"]

    page.get_by_label("The run of A").select_option(zoo[1][0])
    expect(page.locator("#changed")).to_contain_text("aaaaaaaaaaaa → bbbbbbbbbbbb")
    expect(page.get_by_label("The run of A")).to_be_focused()
    assert rows_of(page, "#figures")[0] == ["median latency (ms)", "10", "12", "+20.0%"]
    page.get_by_label("The case of A").select_option("host")
    expect(page.locator("#detail h1")).to_have_text("detector, host against detector, board")
    page.get_by_label("The model of A").select_option(index=0)
    expect(page.locator("#unlike")).to_contain_text("two different models")


@pytest.mark.slow
def test_every_page_fits_a_phone(browser, zoo):
    index, runs = zoo
    with watched_page(browser, width=390, has_touch=True) as page:
        for address, last in (
            ("", "#zoo"),
            (f"#a={runs[0]}&b={runs[-1]}&case=board", "#samples"),
            ("#model=detector", "#runs"),
        ):
            page.goto(index.as_uri() + address)
            expect(page.locator(last)).to_be_visible()
            wide = page.locator("main:visible *").evaluate_all(
                "all => all.filter(x => !x.closest('svg') && x.getBoundingClientRect().right > 390)"
                ".map(x => x.textContent)"
            )
            assert wide == []
        assert overprinted(chart_of(page, "#detail")) == []


def test_an_address_of_a_run_that_has_gone_says_so(page, zoo):
    page.goto(f"{zoo[0].as_uri()}#a=20200101T000000000-0000&b={zoo[1][0]}")
    expect(page.locator("#unshown")).to_contain_text("The site has no runs/20200101T000000000-0000.js")
    page.trouble.clear()


@pytest.mark.slow
@pytest.mark.parametrize("version", sorted(path.name for path in (ROOT / "tests" / "stores").iterdir()))
def test_a_released_store_shows_whole(project, page, version):
    shutil.copytree(ROOT / "tests" / "stores" / version / "store", project.store.root)
    done = project.call("dashboard", "--store", "store", "--out", "public")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "newly failing: net, host: dense1 (Gemm) is at fault" in done.stdout
    page.goto((project.folder / "public" / "index.html").as_uri())
    page.locator("#news .sentence").click()
    expect(page.locator(".node.centre b")).to_have_text("dense1")
    expect(page.locator("#tensors tbody tr")).to_have_count(3)
    page.get_by_role("link", name="Compare with the run before").click()
    expect(page.locator("#tensors tbody tr").first).to_contain_text("at fault in B")
    page.get_by_role("link", name="Trends").click()
    assert len(chart_of(page, "#detail").evaluate("chart => chart.data[0].y")) == 2


@pytest.mark.slow
def test_two_real_runs_lead_from_the_first_screen_to_the_changed_operator(served, page):
    served.model(name="right.onnx")
    keys = {"golden": {"kind": "reference", "model": "right.onnx"}, "profile": {"operator_runs": 1}}
    good = served.run(**keys)
    served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(2)})
    served.run(**keys)
    page.goto(build_dashboard(served.store).page.as_uri())
    expect(page.locator("#news .changed")).to_contain_text("Changed with it: model ")
    assert page.locator("#stale").count() == 0
    page.locator("#news .sentence").click()
    expect(page.locator(".node b")).to_have_text(["dense1", "relu", "dense2"])
    page.locator("a[rel=prev]").click()
    expect(page.locator("#provenance")).to_contain_text(good.run_id)

"""What a reader does on a run's page: going back a night, finding an operator, copying a command, and on a phone."""

import json
import shlex
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import goldrun
from goldrun.report.render import render
from goldrun.store.gc import collect_garbage
from goldrun.store.layout import Store
from tests.project import table
from tests.report.pages import chart_of, click_point, overprinted, watched_page
from tests.stored import case, write_report

NAMES = [f"/bert/encoder/layer.{n}/intermediate/dense/MatMul" for n in range(30)]
CULPRIT = {"operator": NAMES[12], "op_type": "MatMul", "piece": [NAMES[12]], "tensor": f"{NAMES[12]}_output_0"}
CULPRIT |= {"sample": 0, "heirs": 17, "kind": "scale", "evidence": "it is doubled", "local_error": 1, "allowance": 1e-4}


def tensors(at_fault):
    for n, name in enumerate(NAMES):
        row = {"case_id": "host", "tensor": f"{name}_output_0", "op": name, "op_type": "MatMul", "position": n}
        # Every third operator also reads the one three before it, as a residual connection does.
        reads = [f"{NAMES[n - back]}_output_0" for back in (1, 3)[: 1 + (n % 3 == 0)]] if n else ["ids"]
        yield (
            row
            | {"sample": 0, "status": "passed", "shape": [1, 128, 768], "piece_inputs": reads}
            | {
                "relative_euclidean_distance": 1e-7 * (n + 1),
                "local_error": 1.0 if at_fault and n == 12 else 1e-7,
                "culprit": at_fault and n in (12, 13, 14),
            }
        )


def operators():
    """The slowest operator is of the type that takes least time in all."""
    rows = [("total", "total", None, 100, None), ("category", "Conv", "Conv", 72, None)]
    rows += [("op", f"relu{n}_out_nchwc", "Conv", 3, [f"conv{n}", f"relu{n}"]) for n in range(24)]
    rows += [("category", "Softmax", "Softmax", 28, None), ("op", "head", "Softmax", 28, ["head"])]
    for level, name, kind, percent, sources in rows:
        own = {"level": level, "name": name, "op_type": kind, "operators": sources}
        yield {"case_id": "host", **own, "time": percent / 100, "raw_time": percent * 1e8}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Thirty nights with three steps of latency. The last fails, after a new driver. Another model runs too."""
    store, found = Store(tmp_path_factory.mktemp("a user's store")), []
    for night in range(30):
        has_failed, driver = night == 29, json.dumps({"driver": "560" if night == 29 else "550"})
        culprits = [CULPRIT | {"reproducer": "/gone/artifacts/the run/host/reproducers/1-a"}] * has_failed
        figures = {"latency_p50_ms": 10.0 + 3 * sum(night >= step for step in (8, 14, 20)), "top1": 1.0}
        verdict = {"status": "failed", "reason": "too far"} if has_failed else {}
        rivals = [case(f"n{n}", params={"threads": n}, latency_p50_ms=9 + n / 99, top1=1.0) for n in range(5)]
        cases = [case(hardware=driver, culprits=culprits, **figures, **verdict), *rivals]
        found.append(write_report(store, night, cases, tensors=tensors(has_failed), ops=operators()))
        write_report(store, night + 0.5, [case(name="another")])
    for folder in (found[3], *found[-2:]):
        render(store, folder, folder)
    return found


@pytest.fixture
def page(browser, reports):
    with watched_page(browser, width=1400) as page:
        page.goto((reports[-1] / "report.html").as_uri())
        yield page


@pytest.mark.slow
def test_the_page_names_its_configs_run_before_and_leads_there(page, reports):
    expect(page.locator("#previous")).to_contain_text(f"2026-03-29 02:00 UTC, run {reports[-2].name}, with 6 passed")
    expect(page.locator("#previous")).to_contain_text("Changed since: driver 550 → 560.")
    page.locator("#previous a").click()
    expect(page.locator("#overview header")).to_contain_text(
        f"6 passed · 2026-03-29 02:00 UTC · run {reports[-2].name}"
    )


@pytest.mark.slow
def test_a_point_of_a_trend_opens_the_same_case_in_its_run(page, reports):
    page.locator(".problem .sentence").click()
    click_point(page, "#trends", 3)
    expect(page.locator("#provenance")).to_contain_text(reports[3].name)


@pytest.mark.slow
def test_a_page_that_was_written_elsewhere_still_leads_into_the_store(page, reports, tmp_path):
    render(Store(reports[0].parents[1]), reports[-1], tmp_path / "public")
    page.goto((tmp_path / "public" / "report.html").as_uri())
    page.locator("#previous a").click()
    expect(page.locator("#overview header")).to_contain_text(f"· run {reports[-2].name}")


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 800, 1400])
def test_names_are_whole_and_figures_in_sight_at_any_width(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.locator("#grid .cell").first.click()
    expect(page.locator("#tensors tbody td:nth-child(3)")).to_have_text(NAMES[:20])
    hidden = page.locator("#case td, #case td *").evaluate_all(
        """cells => cells.filter(cell => cell.getBoundingClientRect().right > innerWidth
                                 || cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.textContent)"""
    )
    assert (hidden, page.evaluate("document.documentElement.scrollWidth")) == ([], width)
    expect(page.locator("#tensors tbody tr").nth(4).get_by_text("5.0e-7")).to_be_visible()


@pytest.mark.slow
def test_operators_are_ranked_across_types_and_found_by_their_source_names(page):
    page.locator("#grid .cell").first.click()
    names = page.locator("#slowest tbody td:first-child")
    expect(names.first).to_have_text("head")
    page.get_by_label("Search operators").fill("conv21")
    expect(names).to_have_text(["relu21_out_nchwcfor conv21, relu21"])


@pytest.mark.slow
def test_the_keyboards_focus_outlives_opening_a_group_and_the_last_page(page):
    page.locator("#grid .cell").first.click()
    group = page.locator("#operators").get_by_role("button", name="Softmax")
    group.press("Enter")
    expect(page.locator("#operators tr.child")).to_have_count(1)
    expect(group).to_be_focused()
    page.locator("#tensors").get_by_role("button", name="Next").press("Enter")
    expect(page.locator("#tensors").get_by_role("button", name="Previous")).to_be_focused()


@pytest.mark.slow
def test_the_search_and_the_sort_outlive_every_kind_of_link(page, reports):
    page.locator("#grid .cell").first.click()
    page.get_by_label("Search tensors").fill("layer.2")
    page.locator("#tensors").get_by_role("button", name="accumulated").click()
    names, found = page.locator("#tensors tbody td:nth-child(3)"), [*NAMES[:19:-1], NAMES[2]]
    page.reload()
    expect(names).to_have_text(found)
    page.locator(".node.centre").click()
    expect(names).to_have_text([NAMES[12], *found])
    page.locator("a[rel=prev]").click()
    expect(page.locator("#provenance")).to_contain_text(reports[-2].name)
    expect(names).to_have_text([NAMES[12], *found])
    page.go_back()
    expect(page.locator("section.culprit")).to_be_visible()
    expect(page.get_by_label("Search tensors")).to_have_value("layer.2")


@pytest.mark.slow
def test_the_culprit_stands_among_its_neighbours_with_a_command_to_copy(page, reports):
    page.locator(".problem .sentence").click()
    expect(page.locator(".node b")).to_have_text([NAMES[n] for n in (6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18)])
    into = page.locator(f".graph [data-to='{CULPRIT['tensor']}']").evaluate_all("all => all.map(x => x.dataset.from)")
    assert sorted(into) == sorted(f"{NAMES[n]}_output_0" for n in (9, 11))
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    (field := page.get_by_label("Search tensors")).press("Control+V")
    config = reports[0].parents[1] / "artifacts/the run/host/reproducers/1-a/config.yaml"
    assert shlex.split(field.input_value()) == ["goldrun", "run", str(config), "--experiment"]


@pytest.mark.slow
def test_on_a_phone_no_label_overprints_a_swipe_scrolls_and_a_tap_follows(browser, reports):
    with watched_page(browser, width=390, has_touch=True, is_mobile=True) as page:
        page.goto((reports[-1] / "report.html").as_uri())
        assert overprinted(chart_of(page, "#trade-offs")) == []
        page.locator("#trade-offs").get_by_role("button", name="top-1").click()
        assert chart_of(page, "#trade-offs").evaluate("chart => chart._fullLayout.yaxis.range[1]") == 1
        page.locator("#grid .cell").first.click()
        assert [overprinted(chart_of(page, place)) for place in ("#errors", "#trends")] == [[], []]
        expect(page.locator("#trends .steps li")).to_have_count(3)

        chart = chart_of(page, "#trends")
        box, where = (
            chart.bounding_box(),
            "chart => [scrollY, chart._fullLayout.xaxis.range, chart._fullLayout.yaxis.range]",
        )
        before, touch = chart.evaluate(where), page.context.new_cdp_session(page)
        for step, kind in enumerate(("touchStart", *["touchMove"] * 8, "touchEnd")):
            points = [{"x": box["x"] + 150 + 4 * step, "y": box["y"] + 60 + 15 * step}] * (kind != "touchEnd")
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => scrollY < {before[0] - 50}")
        assert chart.evaluate(where)[1:] == before[1:]

        page.reload()
        page.locator("#trends").get_by_role("button", name="top-1").click()
        assert chart_of(page, "#trends").evaluate("chart => chart._fullLayout.yaxis.range[1]") == 1
        click_point(page, "#trends", 3, tap=True)
        expect(page.locator("#provenance")).to_contain_text(reports[3].name)


@pytest.mark.slow
def test_gc_leaves_a_notice_in_an_old_pages_place_and_report_makes_it_again(project, page):
    folders = [write_report(project.store, night, [case()]) for night in range(5)]
    for folder in folders:
        render(project.store, folder, folder)
    pages = [folder / "report.html" for folder in folders]
    pages[1].write_text("<!doctype html>My own notes")
    (folders[2] / "ops.parquet").write_bytes(b"cut")
    whole = [each.read_bytes() for each in pages]
    assert "pages: 2" in project.call("gc", "--store", "store", "--keep-runs", 1, "--dry-run").stdout
    assert collect_garbage(project.store, 1e5, 0, dry_run=False).pages == 0
    assert [each.read_bytes() for each in pages] == whole

    freed = collect_garbage(project.store, 14, 1, dry_run=False)
    assert [each.read_bytes() == old for each, old in zip(pages, whole, strict=True)] == [
        False,
        True,
        True,
        False,
        True,
    ]
    assert freed.bytes == sum(map(len, whole)) - sum(each.stat().st_size for each in pages) > 2e6
    assert collect_garbage(project.store, 14, 1, dry_run=False).pages == 0
    page.goto(pages[4].as_uri())
    page.locator("#previous a").click()
    assert project.call(*page.locator("pre").inner_text().split()[1:], "--store", "store").exit_code == 0
    assert pages[3].read_bytes() == whole[3]


CHAIN = """chain (float[N, 8] x) => (float[N, 8] y) {
    [first] a = MatMul(x, w1)
    [bend] b = Tanh(a)
    [second] c = MatMul(b, w2)
    [squash] d = Sigmoid(c)
    [join] y = Add(d, b)
}"""
W1, W2 = np.random.default_rng(3).standard_normal((2, 8, 8), np.float32)


@pytest.mark.slow
def test_a_failed_validation_shows_the_distance_that_failed_and_where_the_models_part(served, opened):
    x = np.random.default_rng(4).standard_normal((1, 1, 8), np.float32)
    old = served.model(CHAIN, {"w1": W1, "w2": W2}, name="old.onnx")
    served.model(CHAIN, {"w1": W1, "w2": W2 * np.float32(1.5)})
    config = served.config(inputs={"x": {"file": served.save("x.npy", x)}}, validation={"budget_s": 0.01})
    run = goldrun.validate(config, old, served.store.root)
    bent = np.tanh(x[0] @ W1)
    before, after = (bent + 1 / (1 + np.exp(-factor * bent @ W2)) for factor in (1, 1.5))
    distance = np.linalg.norm(after - before) / np.linalg.norm(before)
    found = [row["baseline_distance"] for row in table(run, "tensors")]
    assert [*found[:3], found[-1]] == pytest.approx([0, 0, 0.5, distance], abs=1e-5)
    assert "part at second (MatMul), whose result differs by 0.5" in (run.report / "summary.md").read_text()

    page = opened(run.report)
    expect(page.locator("#case header")).to_contain_text(f"distance from the old model{distance:.2g}")
    expect(page.locator("#validation h2")).to_have_text("The two models part at second (MatMul)")
    expect(page.locator("#validation .node b")).to_have_text(["first", "bend", "second", "squash", "join"])
    expect(page.locator("#validation .node .below").nth(1)).to_have_text("as in the old model")
    expect(page.locator("#validation .bypass")).to_have_attribute("data-from", "b")
    expect(page.locator("#tensors tr.culprit")).to_contain_text("the models part")
    old_ms, new_ms = map(float, page.locator("#validation dd").last.inner_text().split()[1:4:2])
    assert new_ms / old_ms == pytest.approx(run.cases[0].validation.speed.ratio, rel=0.02)


@pytest.mark.slow
def test_the_copied_command_reproduces_a_real_fault_after_the_store_has_moved(served, opened):
    served.model(CHAIN, {"w1": W1, "w2": W2}, name="right.onnx")
    served.model(CHAIN, {"w1": W1, "w2": W2 * np.float32(2)})
    run = served.run(golden={"kind": "reference", "model": "right.onnx"})
    moved = Store(shutil.move(served.store.root, served.folder / "moved store"))
    render(moved, report := moved.report(run.run_id), report)
    page = opened(report)
    expect(page.locator(".node.centre b")).to_have_text("second")
    expect(page.locator(".node.affected b")).to_have_text(["squash", "join"])
    done = served.call(*shlex.split(page.locator(".command pre").inner_text())[1:])
    assert done.exit_code == 1, done.output

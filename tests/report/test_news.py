"""What the dashboard's first screen tells, for planted histories."""

import json
import os
from datetime import timedelta

import pytest

from goldrun.flows.server.due_runs import due_runs
from goldrun.flows.server.serve_memory import ServeMemory, ServeSettings
from goldrun.report.dashboard import build_dashboard
from tests.stored import START, case, write_report

FAILED = {"status": "failed", "reason": "too far", "failed_checks": ["tensors.y"]}
WAIVED = FAILED | {"waived": True, "waiver": {"reason": "known", "until": "2030-01-01"}}
#: A night of the case, by its letter. `-` is a night without a run.
NIGHTS = {
    "p": {},
    "f": FAILED,
    "F": FAILED | {"failed_checks": ["tensors.y", "speed.latency_p50_ms"]},
    "r": {"status": "failed", "reason": "regression", "history": "regressed", "failed_checks": ["history.top1"]},
    "e": {"status": "error", "reason": "No link", "latency_p50_ms": None},
    "w": WAIVED,
    "x": FAILED | {"experiment": True},
    "v": FAILED | {"baseline_model_hash": "ab"},
    "s": {"latency_p50_ms": 13.0},
    "q": {"latency_p50_ms": 7.0},
}


def news_of(store, nights, due=None, **more):
    """Another model runs every night, and passes."""
    for night, letter in enumerate(nights):
        write_report(store, night + 0.05, [case(name="steady")])
        if letter != "-":
            write_report(store, night, [case(**NIGHTS[letter] | more)])
    site = build_dashboard(store, due=due, now=START + timedelta(days=len(nights) - 1, hours=7))
    return [entry for item in site.news for entry in item.as_json()]


def night_of(run_id):
    return run_id and int(run_id[6:8]) - 1


@pytest.mark.parametrize(
    ("nights", "told"),
    [
        ("ppp", []),
        ("ppf", [("failing", 1)]),
        ("f", [("failing", None)]),
        ("pff", [("still", 0)]),
        ("pef", [("failing", 0)]),
        ("pfef", [("still", 0)]),
        ("pfF", [("failing", 1)]),
        ("pFf", [("still", 0)]),
        ("pwf", [("failing", 1)]),
        ("ppr", [("regressed", 1)]),
        ("pffp", [("mended", 2)]),
        ("pfpp", []),
        ("pep", [("mended", 0)]),
        ("ppe", [("never_ran", 1)]),
        ("pee", [("still", 0)]),
        ("ppp-", [("never_ran", None)]),
        ("p--p--p--", []),
        ("p--p--p---", [("never_ran", None)]),
        ("pp" + "-" * 16, []),
        ("pww", []),
        ("ppx", [("never_ran", None)]),
        ("pvp", []),
        ("p" * 9 + "ss", []),
        ("p" * 9 + "sss", [("regressed", 8)]),
        ("p" * 9 + "ssss", []),
        ("p" * 9 + "qqq", []),
    ],
)
def test_a_history_gives_its_news_and_the_night_to_compare_with(project, nights, told):
    assert [(each["kind"], night_of(each["before"])) for each in news_of(project.store, nights)] == told


@pytest.mark.parametrize(
    ("until", "sentence"),
    [
        ("2026-03-10", None),
        ("2026-03-09", "The waiver ends in 7 days, on 2026-03-09: known"),
        ("2026-03-02", "The waiver ends today, on 2026-03-02: known"),
    ],
)
def test_a_waiver_is_news_in_its_last_week(project, until, sentence):
    news = news_of(project.store, "ww", waiver={"reason": "known", "until": until})
    assert [(each["sentence"], each["details"]) for each in news] == [(sentence, ("too far",))] * bool(sentence)


def test_a_failure_that_is_rerun_in_the_morning_is_still_new(project):
    write_report(project.store, 1.2, [case(**FAILED)])
    assert [(each["kind"], night_of(each["before"])) for each in news_of(project.store, "pf")] == [("failing", 0)]


def test_what_changed_is_told_across_a_night_that_learnt_nothing(project):
    def facts(model, commit, driver):
        return {"model_hash": model * 64, "git_commit": commit * 40, "hardware": json.dumps({"driver": driver})}

    write_report(project.store, 0, [case(**facts("a", "1", "550"))])
    write_report(project.store, 1, [case(**NIGHTS["e"], git_commit="2" * 40)])
    (told,) = news_of(project.store, "--f", **facts("b", "2", "560"))
    assert told["changed"] == ("commit 11111111 -> 22222222", "model aaaaaaaa -> bbbbbbbb", "driver 550 -> 560")


def test_a_board_that_is_down_is_one_item_for_all_its_models(project):
    for night in range(2):
        for number in range(5):
            write_report(project.store, night + number / 100, [case(name=f"net{number}", **NIGHTS["pe"[night]])])
    (item,) = build_dashboard(project.store).news
    assert (item.sentence, [each.model.name for each in item.subjects]) == ("No link", [f"net{n}" for n in range(5)])


def serve_since_the_start(store, name, cron):
    settings = dict.fromkeys(("notify", "heartbeat", "gc", "model_file")) | {"has_one_model": False}
    memory = ServeMemory(store, store.root / f"{name}.yaml")
    schedule = {"cron": cron, "timezone": "Europe/Berlin"}
    memory.remember(ServeSettings(config=memory.config, name=name, schedule=schedule, **settings))
    os.utime(memory.folder / "settings.json", (0, START.timestamp()))


def test_a_served_config_is_missed_by_its_schedule_even_if_it_never_had_a_run(project):
    """The first of March is a Sunday, and 03:00 in Berlin is 02:00 UTC."""
    for name, cron in {"net": "0 3 * * 0-5", "broken": "0 3 * * *", "monthly": "0 3 15 * *"}.items():
        serve_since_the_start(project.store, name, cron)
    due = due_runs(project.store, START + timedelta(days=6, hours=7))
    assert due == {"net": START + timedelta(days=5), "broken": START + timedelta(days=6)}
    assert [(each["kind"], each["name"]) for each in news_of(project.store, "pppppp-", due)] == [
        ("never_ran", "broken")
    ]
    assert "never ran" in (project.store.dashboard / "index.html").read_text().partition('id="zoo"')[2]

from datetime import date

import pytest

from goldrun.schemas.config.cases import Case, expand_cases, load_document
from goldrun.schemas.errors import ConfigError

BASE = {
    "name": "net",
    "app": {"kind": "onnx", "model": "m.onnx"},
    "devices": {"host": {"kind": "local"}, "board": {"kind": "ssh", "host": "b", "set": {"profile.runs": 7}}},
    "sweep": {"app.precision": ["fp32", "fp16", "int8"]},
}


def cases(settings=(), **keys):
    return expand_cases(load_document(BASE | keys, settings))


def test_exclusions_settings_and_waivers_reach_only_their_cases():
    waiver = {"case": {"app.precision": "INT8"}, "reason": "known", "until": "2030-01-31"}
    found = cases(exclude=[{"device": "board", "app.precision": ["fp32", "fp16"]}], waivers=[waiver])
    assert [(case.label, case.config.profile.runs, len(case.config.waivers)) for case in found] == [
        ("host precision=fp32", 30, 0),
        ("host precision=fp16", 30, 0),
        ("host precision=int8", 30, 1),
        ("board precision=int8", 7, 1),
    ]
    assert Case.from_json(found[-1].to_json()).config.waivers == found[-1].config.waivers
    assert [case.config.profile.runs for case in cases(["profile.runs=2", "app.precision=fp32"], waivers=[waiver])] == [
        2,
        2,
    ]


@pytest.mark.parametrize(
    "text", ["2030-01-31", "2030/1/31", "31.01.2030", "1/31/2030", "31 Jan 2030", "January 31, 2030", 20300131]
)
def test_a_day_however_it_is_spelt(text):
    assert cases(waivers=[{"reason": "r", "until": text}])[0].config.waivers[0].until == date(2030, 1, 31)


def test_short_forms():
    keys = {"schedule": {"cron": "@daily", "timezone": "europe/berlin"}, "executor": "Dask", "publish": "s3://b/p"}
    config = cases(**keys)[0].config
    assert (config.schedule.cron, config.schedule.timezone) == ("0 0 * * *", "Europe/Berlin")
    assert (config.executor.kind, config.publish.url, config.is_held_against_history) == ("dask", "s3://b/p", True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": [{"device": "bord"}]}, "Did you mean 'board'"),
        ({"exclude": [{"app.precison": "fp16"}]}, "Did you mean 'app.precision'"),
        ({"exclude": [{"app.precision": ["fp16", "int4"]}]}, "no case has the value 'int4'"),
        ({"exclude": [{"device": ["host", "board"]}]}, "leaves no case"),
        ({"waivers": [{"reason": "r"}]}, "until"),
        ({"waivers": [{"reason": "r", "until": "01/02/2030"}]}, "could be 2030-01-02 or 2030-02-01"),
        ({"devices": {"a": {"kind": "local", "set": {"app.precision": "fp16"}}}}, "is swept"),
        ({"devices": {"a": {"kind": "local", "set": {"profile.rus": 1}}}}, "Did you mean 'runs'"),
        ({"sweep": {"schedule.cron": ["0 1 * * *"]}}, "cannot be swept"),
        ({"schedule": "0 2 * *"}, "has 4 fields"),
        ({"schedule": "0 25 * * *"}, "bad hour"),
        ({"schedule": {"cron": "0 2 * * *", "timezone": "Europe/Berln"}}, "Did you mean 'Europe/Berlin'"),
        ({"notify": {"url_env": "https://example.com/secret"}}, "not the address itself"),
        ({"heartbeat": {"url_env": "https://example.com/secret"}}, "not the address itself"),
        ({"gc": {"keep_days": -1}}, "gc.keep_days"),
        ({"sweep": {"gc.keep_runs": [1, 2]}}, "cannot be swept"),
        ({"publish": "s3://key:secret@bucket"}, "holds a password"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(ConfigError, match=message) as caught:
        cases(**keys)
    assert "secret" not in str(caught.value)

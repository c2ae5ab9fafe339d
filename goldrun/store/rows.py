"""Turns records into the rows of the report's tables."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from goldrun.schemas.config.gates import LANGUAGE_GATES
from goldrun.schemas.profiles import Count
from goldrun.schemas.records import CaseResult, Score, Timing, Verdict
from goldrun.store.parquet import Row

_MOST_EFFECTS = 20


def _json(values: Mapping[str, Any]) -> str | None:
    return json.dumps(values, ensure_ascii=False) if values else None


def _intervals(score: Score) -> dict[str, object]:
    return {"value": score.interval, "change": score.change_interval}


def verdict_columns(verdict: Verdict) -> Row:
    def metrics(side: str) -> str | None:
        values = {name: getattr(score, side) for name, score in verdict.metrics.items()}
        return _json({name: value if math.isfinite(value) else None for name, value in values.items()})

    scores = verdict.accuracy | verdict.metrics
    return {
        **{name: score.actual for name, score in verdict.accuracy.items()},
        **{f"golden_{name}": score.golden for name, score in verdict.accuracy.items()},
        "metrics": metrics("actual"),
        "golden_metrics": metrics("golden"),
        "intervals": _json({name: _intervals(score) for name, score in scores.items() if score.margin is not None}),
        "task": verdict.task and to_json(verdict.task, inf_nan_mode="null").decode(),
        **({name: getattr(verdict.language, name) for name in LANGUAGE_GATES} if verdict.language else {}),
        "course": verdict.course and to_json(verdict.course, inf_nan_mode="null").decode(),
        "output_distance": verdict.output_distance,
        "output_ulps": verdict.output_ulps,
        "coverage": verdict.coverage,
        "dump_agrees": verdict.dump_agrees,
        "dump_distance": verdict.dump_distance,
        "kernel": verdict.kernel,
    }


def case_row(case: CaseResult) -> Row:
    row: dict[str, Any] = {
        "name": case.name,
        "device": case.device,
        "params": json.dumps(case.params, ensure_ascii=False),
        "label": case.label,
        "status": case.status,
        "waived": case.is_waived,
        "waiver": case.waiver and to_json(case.waiver).decode(),
        "reason": case.reason,
        "failed_checks": case.failed_checks,
        "experiment": case.experiment,
        "notes": case.notes,
        "not_checked": case.not_checked,
        "started_at": case.started_at,
        "duration_s": case.duration_s,
        "hardware": _json(case.hardware),
    }
    if inputs := case.inputs:
        row |= {
            "samples": inputs.samples,
            "synthetic_inputs": bool(inputs.synthetic),
            "inputs_hash": inputs.digest,
        }
    if build := case.build:
        row |= {
            "precision": build.precision,
            "effective_precision": build.effective_precision,
            "precision_emulated": build.emulated,
            "model_hash": build.model_digest,
            "build_hash": build.digest,
            "build_bytes": build.size_bytes,
            "build_cached": build.cached,
        }
    if goldens := case.goldens:
        row |= {
            "golden_hash": goldens.digest,
            "golden_model_hash": goldens.model_digest,
            "golden_cached": goldens.cached,
        }
    if case.timing and case.speed:
        row |= {"runtime": _json(case.timing.runtime), **vars(case.speed), **vars(case.timing.conditions)}
        row |= {"timed_whole_process": case.timing.whole_process, "timing_emulated": case.timing.emulated}
    if case.operators:
        row |= {"cpu_fallback": case.operators.cpu_fallback, "bandwidth_share": case.bandwidth_share}
    if case.verdict:
        row |= verdict_columns(case.verdict)
    if diagnosis := case.diagnosis:
        row |= {
            "culprits": to_json(diagnosis.culprits, inf_nan_mode="null").decode(),
            "broken_by": diagnosis.broken_by,
            "hidden_by_dumping": diagnosis.hidden_by_dumping,
            "remedy": diagnosis.remedy and to_json(diagnosis.remedy, inf_nan_mode="null").decode(),
            "attempts": to_json(diagnosis.attempts, inf_nan_mode="null").decode() if diagnosis.attempts else None,
        }
        if ranking := diagnosis.ranking:
            row["ranking"] = to_json(replace(ranking, effects=ranking.effects[:_MOST_EFFECTS])).decode()
    if standing := case.standing:
        row |= {"history": standing.status, "baseline_latency_ms": standing.baseline_latency_ms}
    if found := case.validation:
        row |= {"speed_change": found.speed.change, "speed_ratio": found.speed.ratio}
        row |= {"speed_ratio_low": found.speed.low, "speed_ratio_high": found.speed.high}
        row |= {"baseline_latency_ms": found.baseline_latency_ms}
        shown = {name: value for name, value in vars(found).items() if name != "outcomes"}
        row["validation"] = to_json(shown | {"failures": found.failures}, inf_nan_mode="null").decode()
    row["baseline_model_hash"] = case.baseline_digest
    return row


def timing_rows(timing: Timing) -> Iterator[Row]:
    for iteration, latency_ms in enumerate((*timing.warmup_ms, *timing.latency_ms)):
        yield {"iteration": iteration, "latency_ms": latency_ms, "warmup": iteration < len(timing.warmup_ms)}


def counter_row(count: Count) -> Row:
    return vars(count) | {"multiplexed": None if count.value is None else (count.running_share or 1) < 1}

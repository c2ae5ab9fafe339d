"""The ranking against brute force, and the precision search, on five models whose default int8 build fails.

    python -m benchmarks.int8_search [MODEL...] [--against CHECKOUT]

`--against` also times the search of another version of goldrun, on DistilBERT.
"""

import argparse
from pathlib import Path

import yaml

from benchmarks.brute_force import PRODUCTS, brute_force
from benchmarks.figures import figure
from benchmarks.int8_models import FETCHERS, Subject, subject
from benchmarks.int8_runs import ClockedRun, Spent, clocked, config_for

SEARCH = {"diagnose": {"search": True}}
#: The distance of these models' outputs says little about their answers.
TASKS = {"recogniser": "transcription"}


def against_brute_force(name: str, run: ClockedRun) -> None:
    found = brute_force(name)
    right = sorted(found["effects"], key=lambda each: -found["effects"][each])[:5]
    ours = [each["operator"] for each in run.parsed("ranking")["effects"] if each["op_type"] in PRODUCTS][:5]
    figure(f"{name}: brute force's top five in the ranking's", str(len(set(ours) & set(right))), "at least 4")
    ratio = run.spent("rank").against(Spent(found["seconds"], found["cpu_seconds"]))
    figure(f"{name}: the ranking's time over brute force's", ratio, "at most 0.1")


def on_unseen_samples(own: Subject, run: ClockedRun) -> None:
    """The remedy's lines are pasted into a config with other samples, and must give the very same build."""
    builds, remedy = len(run.parsed("attempts") or ()), run.parsed("remedy")
    if not remedy:
        figure(f"{own.name}: the search", f"nothing passed in {builds} builds", "a pass in at most 8")
        return
    change = ", ".join((*map(str, remedy["settings"].values()), f"{len(remedy['keep_float'])} in float32"))
    distances = f"distance {run.case['output_distance']:.2g} to {remedy['output_distance']:.2g}"
    figure(f"{own.name}: builds of the search", f"{builds} ({change}; {distances})", "at most 8")
    config = config_for(own, "unseen")
    config["app"] |= yaml.safe_load(remedy["config_lines"])["app"]
    config["profile"]["dump_samples"] = 0
    case = clocked(f"{own.name}-unseen", config | {"diagnose": {"enabled": False}}).case
    sameness = "the same build" if case["build_hash"] == remedy["build_hash"] else "another build"
    verdict = f"{case['status']}, distance {case['output_distance']:.2g}, {sameness}"
    figure(f"{own.name}: its lines on unseen samples", verdict, "passed")


def on_its_task(own: Subject) -> None:
    for kind in ("judged", "unseen"):
        config = config_for(own, kind) | {"task": {"kind": TASKS[own.name]}, "diagnose": {"enabled": False}}
        config["profile"]["dump_samples"] = 0
        case = clocked(f"{own.name}-task", config).case
        verdict = f"{case['status']}, distance {case['output_distance']:.2g}"
        figure(f"{own.name}: the default build by its task's gates, on the {kind} samples", verdict)


def against_checkout(own: Subject, run: ClockedRun, checkout: Path, builds: int) -> None:
    """A version without `calibration` calibrates on the judged samples, which makes passing easier for it."""
    config = config_for(own, calibrated_apart=False) | {"diagnose": {"search": True, "search_runs": builds}}
    other = clocked(f"{own.name}-other", config, checkout)
    ratio = run.spent("rank", "finished").against(other.spent("trying", "finished"))
    figure(
        f"{own.name}: the time of the ranking and the search, over the other version's search", ratio, "at most 0.25"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=list(FETCHERS))
    parser.add_argument("--against", type=Path)
    parser.add_argument("--its-builds", type=int, default=24, help="Fewer understate the other version's time.")
    parser.add_argument("--no-brute-force", action="store_true", help="It takes ten minutes for a model, once.")
    arguments = parser.parse_args()
    for own in map(subject, arguments.models):
        run = clocked(own.name, config_for(own) | SEARCH)
        on_unseen_samples(own, run)
        if own.name in TASKS:
            on_its_task(own)
        if not arguments.no_brute_force:
            against_brute_force(own.name, run)
        if arguments.against and own.name == "distilbert":
            against_checkout(own, run, arguments.against.absolute(), arguments.its_builds)


if __name__ == "__main__":
    main()

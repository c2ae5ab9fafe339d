"""Defines `goldrun run`, `goldrun validate` and `goldrun demo`, which run a config."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import goldrun
from goldrun.cli.options import (
    FILE,
    FOLDER,
    configs_argument,
    device_option,
    json_option,
    prefect_logs_option,
    set_option,
    store_option,
    verbose_option,
)
from goldrun.cli.output import print_json
from goldrun.cli.startup import tune_for_one_run
from goldrun.schemas.errors import EXIT_FAILED

if TYPE_CHECKING:
    from goldrun.schemas.records import RunResult

#: These name the demo's deliberately faulty model, and the operator at fault in it.
_FAULTY, _PLANTED = "planted-fault.onnx", "conv2"
_AFTER_THE_DEMO = "One case is meant to fail. To check a model of your own, start with `goldrun init MODEL`."


def _run_and_print(
    config: str | Path, as_json: bool, verbose: bool, advice: str | None = None, **options: Any
) -> "RunResult":
    """Runs the config, or validates it if the options have a `baseline`, and prints the result."""
    tune_for_one_run()
    from goldrun.cli.progress import live_progress
    from goldrun.cli.verdict import print_run
    from goldrun.store.layout import Store

    with live_progress():
        result = (goldrun.validate if "baseline" in options else goldrun.run)(config, **options)
    if as_json:
        from goldrun.report.render.stored import StoredRun, run_as_json

        more = {"exit_code": result.exit_code, "artifacts": result.artifacts, "not_published": result.problem}
        print_json(more | run_as_json(StoredRun.read(Store.at(options["store"]), result.report)))
    else:
        print_run(result, verbose=verbose, advice=advice)
    return result


def _run_configs(configs: tuple[str, ...], out: Path | None, options: dict[str, Any]) -> int:
    """Returns the exit status."""
    from goldrun.schemas.config.folders import is_zoo

    if is_zoo(configs):
        tune_for_one_run()
        from goldrun.cli.zoo import run_and_print_zoo

        return run_and_print_zoo(configs, out, **options)
    if not out:
        return _run_and_print(configs[0], **options).exit_code
    from goldrun.report.render import refuse_foreign_renderings, render
    from goldrun.store.layout import Store

    refuse_foreign_renderings(out)
    result = _run_and_print(configs[0], **options)
    render(Store.at(options["store"]), result.report, out)
    return result.exit_code


@click.command()
@configs_argument
@store_option
@device_option
@set_option
@click.option("--out", metavar="DIR", type=FOLDER, help="Write junit.xml and summary.md there too.")
@click.option("--experiment", is_flag=True, help="Keep the run out of the history, and of later runs' baseline.")
@click.option("--resume", is_flag=True, help="Finish the latest interrupted run, keeping its finished cases.")
@verbose_option
@json_option
@prefect_logs_option
def run(config: tuple[str, ...], out: str | None, experiment: bool, **options: Any) -> None:
    """Run every case of CONFIG and publish one report.

    Several configs, or a folder of them, have a run each, and one summary and exit status.

    \b
    Example: goldrun run net.yaml --set app.precision=fp16
    """
    if experiment:
        options["settings"] = (*options["settings"], "history.experiment=true")
    try:
        sys.exit(_run_configs(config, Path(out).expanduser().absolute() if out else None, options))
    except KeyboardInterrupt:
        click.echo("The same command with --resume keeps the cases that have finished.", err=True)
        raise


@click.command()
@click.argument("config", type=FILE)
@click.option("--baseline", metavar="MODEL", type=FILE, required=True, help="The model that CONFIG's replaces.")
@store_option
@device_option
@set_option
@verbose_option
@json_option
@prefect_logs_option
def validate(config: str, **options: Any) -> None:
    """Run CONFIG, and hold its model's speed and accuracy against an older model's.

    \b
    Example: goldrun validate net.yaml --baseline released/net.onnx
    """
    sys.exit(_run_and_print(config, **options).exit_code)


@click.command()
@store_option
@verbose_option
@json_option
@prefect_logs_option
def demo(**options: Any) -> None:
    """Check a small digit classifier at three precisions, and find a planted fault. It works offline.

    \b
    Example: goldrun demo --store demo-results
    """
    config = (Path(goldrun.__file__).parent / "demo" / "digits.yaml").resolve()
    run = _run_and_print(config, advice=_AFTER_THE_DEMO, **options)
    for case in run.cases:
        found = case.status, [each.operator for each in case.culprits]
        if found != (("failed", [_PLANTED]) if case.params["app.model"] == _FAULTY else ("passed", [])):
            click.echo(f"{case.label} did not end as expected.", err=True)
            sys.exit(case.exit_code or EXIT_FAILED)
    click.echo(f"Every case ended as expected: the fault in {_PLANTED} was planted.", err=options["as_json"])

"""Defines `goldrun serve`, `goldrun notify` and `goldrun worker`, which need a lasting Prefect server."""

from pathlib import Path

import click

from goldrun.cli.options import FILE, prefect_logs_option, store_option


def _stop_kept_servers() -> None:
    from goldrun.flows.server.boot import prefect_home, served_url
    from goldrun.flows.server.kept import stop_kept_servers

    ended, busy = stop_kept_servers(prefect_home())
    if busy:
        click.echo("A run is still using the server, which will end when that run does.")
    else:
        click.echo("The server has ended." if ended else "No run has left a server running.")
    if url := served_url(prefect_home()):
        click.echo(f"A `goldrun serve` is still running at {url.removesuffix('/api')}. Ctrl-C in its terminal ends it.")


@click.command()
@click.argument("configs", type=FILE, metavar="[CONFIG]...", nargs=-1)
@store_option
@click.option("--port", type=click.IntRange(0, 65535), default=4200, help="On loopback; 0 takes any.  [default: 4200]")
@click.option("--watch", is_flag=True, help="Validate a config's model whenever its file changes.")
@click.option("--stop", is_flag=True, help="End the server that a run on a terminal has left for the next runs.")
@prefect_logs_option
def serve(configs: tuple[str, ...], store: str | None, port: int, watch: bool, stop: bool, prefect_logs: bool) -> None:
    """Run each CONFIG on its schedule, and validate its model when that changes.

    A folder stands for the configs in it, and the nightlies of several configs post one summary. It starts a Prefect
    server with its UI, unless one is configured. Other goldrun commands find and use it. The store's
    dashboard is served on the next port.

    \b
    Example: goldrun serve net.yaml --watch
    """
    if stop:
        if configs or watch:
            raise click.UsageError("--stop takes no config. To end a `goldrun serve`, press Ctrl-C in its terminal.")
        _stop_kept_servers()
        return
    from goldrun.cli.progress import live_progress
    from goldrun.cli.zoo import configs_in
    from goldrun.flows.server import serving
    from goldrun.schemas.config.folders import is_zoo
    from goldrun.store.layout import Store

    paths = configs_in(configs) if is_zoo(configs) else list(map(Path, configs))
    with live_progress(breaks_silence=False):
        serving.serve(paths, Store.at(store), port, watch=watch, prefect_logs=prefect_logs, is_zoo=is_zoo(configs))


def _absolute_model(model: str | None) -> str:
    if not model or model.startswith("hf://"):
        return model or ""
    if not (path := Path(model).expanduser().absolute()).is_file():
        raise click.UsageError(f"{model} is not a file.")
    return str(path)


@click.command()
@click.argument("config", type=FILE, required=False)
@click.option("--model", metavar="MODEL", type=FILE, help="The new model.  [default: the config's]")
@click.option("--baseline", metavar="MODEL", type=FILE, help="The old one.  [default: the last that passed]")
def notify(config: str | None, model: str | None, baseline: str | None) -> None:
    """Announce that CONFIG's model has changed, which has `goldrun serve` validate it.

    Without CONFIG, every served model is looked at, and those that are unchanged are passed over.

    \b
    Example: goldrun notify net.yaml --model builds/net-v2.onnx
    """
    paths = _absolute_model(model), _absolute_model(baseline)
    from goldrun.flows.server.serving import announce

    for each in announce(config, *paths):
        click.echo(f"Announced to goldrun-validate/{each}.")


@click.command()
@click.option("--pool", default="goldrun", help="The config's executor.pool.  [default: goldrun]")
@click.option("--device", "devices", metavar="NAME", multiple=True, help="Only this device's queue. May be repeated.")
def worker(pool: str, devices: tuple[str, ...]) -> None:
    """Run the cases that a config with `executor: workers` sends to this host.

    \b
    Example: goldrun worker --device board
    """
    from goldrun.flows.server.connection import shared_server
    from goldrun.flows.server.workers import become_worker

    with shared_server():
        become_worker(pool, devices)

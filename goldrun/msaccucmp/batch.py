"""Finds, for batch mode, each model's dumps under a `<time>` folder, and its graph in a folder of JSON files."""

import re
from pathlib import Path

from goldrun.msaccucmp.conventions import Code, Refusal, say
from goldrun.runtimes.ascend.dumps.folders import file_form, leaf_folders
from goldrun.runtimes.ascend.dumps.graph import Graph, GraphError, read_graph


def _without_time(model: str) -> str:
    """Drops the time stamp from a model's name: a graph and its dump folder can be stamped a second apart."""
    return re.sub(r"\d{14}", "", file_form(model))


def find_batches(root: Path, graphs: Path) -> tuple[list[tuple[str, Path, Graph]], list[Path]]:
    """Returns a name, folder and graph for each model's last inference on each device, and the folders without one."""
    by_model: dict[str, Graph] = {}
    for path in sorted((*graphs.glob("*.json"), *graphs.glob("*.json.gz"))):
        try:
            graph = read_graph(path)
        except GraphError as error:
            say(f"Skipped {error}", "WARNING")
            continue
        by_model = {_without_time(name): graph for name in graph.names} | by_model
        by_model |= {file_form(name): graph for name in graph.names}
    # Only a model's last inference is kept. A runtime leaves out the levels that it does not know.
    leaves = [leaf.relative_to(root).parts for leaf in leaf_folders(root)]
    latest = {parts[:-1] if len(parts) >= 4 else parts: parts for parts in leaves}.values()
    short = [(*parts[:-2], parts[-1]) if len(parts) >= 4 else parts for parts in latest]
    batches, unmatched = [], []
    for parts, name in zip(latest, short, strict=True):
        graphs_found = (by_model.get(part) or by_model.get(_without_time(part)) for part in parts)
        if found := next(filter(None, graphs_found), None):
            batches.append(("_".join(name if short.count(name) == 1 else parts), root.joinpath(*parts), found))
        else:
            unmatched.append(root.joinpath(*parts))
    for names in {graph.names for graph in by_model.values()} - {graph.names for _, _, graph in batches}:
        say(f"The model {names[0]} has a graph but no dumps.", "WARNING")
    if not batches:
        raise Refusal(
            f"No graph in {graphs} is named like a model under {root}. In batch mode, -m is the folder that holds "
            "<device>/<model>/<model id>/<data index>/.",
            Code.BAD_PATH,
        )
    return batches, unmatched

"""Notices when new versions of the libraries that compute the goldens have changed them."""

import json
import shutil
from pathlib import Path

from goldrun.runtimes.context import CaseContext
from goldrun.schemas.records import Entry, InputSet
from goldrun.tensors.manifest import TensorFolder, largest_distance

_VERSIONS_FILE = "versions.json"
#: The outputs of so many samples are kept, for the next version to be compared with.
_SAMPLES = 4


def changes_by_tools(context: CaseContext, inputs: InputSet, goldens: Entry) -> list[str]:
    """Returns a sentence if the same model and inputs had other goldens under the previous versions."""
    assert context.reference
    facts, tools, cache = context.reference.describe(), dict(context.reference.tools), context.store.cache
    new, outputs = TensorFolder.read(goldens.folder), {spec.name for spec in facts.outputs}

    def keep_outputs(folder: Path) -> None:
        kept = TensorFolder(folder)
        for tensor in (each for each in new.tensors.values() if each.name in outputs and each.sample < _SAMPLES):
            (folder / tensor.file).parent.mkdir(exist_ok=True)
            shutil.copyfile(new.folder / tensor.file, folder / tensor.file)
            kept.add(tensor)
        kept.write()
        (folder / _VERSIONS_FILE).write_text(json.dumps(tools))

    key = facts.digest, inputs.digest, getattr(context.config.golden, "trust", {})
    earlier = cache.get("golden-outputs", key, keep_outputs).folder
    if (versions := json.loads((earlier / _VERSIONS_FILE).read_bytes())) == tools:
        return []
    distance = largest_distance(new, TensorFolder.read(earlier))
    cache.discard(earlier)
    cache.get("golden-outputs", key, keep_outputs)
    changes = ", ".join(
        f"{name} {versions.get(name)} -> {now}" for name, now in tools.items() if versions.get(name) != now
    )
    return [f"New versions changed the goldens, by a distance of up to {distance:.2g}: {changes}."] if distance else []

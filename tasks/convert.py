"""The convert stage as a Prefect task."""

from goldrun.schemas.records import RawDumps
from goldrun.store.results import CaseFolder
from goldrun.tasks.stage import stage
from goldrun.tensors.convert import convert_dumps


@stage("convert")
def convert(outputs: RawDumps, dumps: RawDumps | None, folder: CaseFolder) -> None:
    convert_dumps(outputs, folder.outputs)
    if dumps:
        convert_dumps(dumps, folder.dumps)

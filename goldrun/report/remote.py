"""Copies a report to any file system of pyarrow's, such that no reader sees half of it."""

from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from goldrun.schemas.config.unattended import Publish
from goldrun.schemas.errors import GoldrunError

#: An object store cannot rename a folder, but shows each object whole. There, this file makes the run visible.
_COPIED_LAST = "cases.parquet"
_RENAMES_FOLDERS = ("local", "hdfs")


def copy_report(report: Path, target: Publish) -> None:
    place = target.url or str(target.path)
    try:
        system, root = fs.FileSystem.from_uri(place)
        final = f"{root.rstrip('/')}/reports/{report.name}"
        folder = f"{root.rstrip('/')}/work/{report.name}" if system.type_name in _RENAMES_FOLDERS else final
        for each in {folder, final.rpartition("/")[0]} if folder != final else ():
            system.create_dir(each)
        for path in sorted(report.iterdir(), key=lambda path: path.name == _COPIED_LAST):
            fs.copy_files(str(path), f"{folder}/{path.name}", destination_filesystem=system)
        if folder != final:
            system.move(folder, final)
    except (OSError, pa.ArrowException) as error:
        raise GoldrunError(
            f"The report is in the store, but did not reach {place.partition('?')[0]}: {str(error)[:300]}"
        ) from error

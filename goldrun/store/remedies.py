"""Keeps the precision search's best build among a case's artifacts."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from goldrun.schemas.diagnoses import Remedy
from goldrun.store.results import CaseFolder
from goldrun.system.walking import files_below

#: The remedy's folder holds the build in the first of these, and the config lines in the second.
REMEDY_BUILD, _LINES = "build", "lines.yaml"


def save_remedy(case: CaseFolder, build: Path, remedy: Remedy) -> Remedy:
    """An interruption never leaves one build beside another's lines. Returns the remedy with its file."""
    with tempfile.TemporaryDirectory(dir=case.path, prefix=".remedy-") as scratch:
        shutil.copytree(build, (staged := Path(scratch, "new")) / REMEDY_BUILD)
        (staged / _LINES).write_text(f"# {remedy.headline}. {remedy.cost}\n{remedy.config_lines}\n", "utf-8")
        if case.remedy.exists():
            case.remedy.rename(Path(scratch, "old"))
        staged.rename(case.remedy)
    files = list(files_below(case.remedy / REMEDY_BUILD))
    # A model's weights may be larger than the file that names them.
    main = [path for path in files if path.suffix != ".data"]
    return replace(remedy, file=max(main or files, key=lambda path: path.stat().st_size))

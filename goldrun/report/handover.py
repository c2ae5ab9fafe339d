"""Hands over the very build that a case was judged on, with its hashes and the run's report."""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldrun.models.recipe import RECIPE_FILE
from goldrun.report.render import render
from goldrun.runtimes.base import OWN_FOLDER
from goldrun.runtimes.converting import converted_digest
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.remedies import REMEDY_BUILD
from goldrun.store.results import CaseFolder
from goldrun.store.runs import Row, cases_of
from goldrun.system.hashing import digest_of, folder_digests

MANIFEST = "export.json"
_FORCE = "To take its build all the same, add --force."


@dataclass(frozen=True)
class _Tested:
    folder: Path
    digest: str
    passed: bool
    load_options: dict[str, str]
    #: These lines turn the case's config into this build's, if the precision search made it.
    config_lines: str | None = None


def _one_case(store: Store, run_id: str, wanted: str | None) -> Row:
    first, *others = rows = cases_of(store, run_id, [wanted] if wanted else ())
    if others:
        choices = ", ".join(f"{row['case_id']} ({row['label']})" for row in rows)
        raise InputError(f"{run_id} has {len(rows)} cases. Choose one with --case: {choices}.")
    return first


def _tested_build(store: Store, folder: CaseFolder, result: CaseResult) -> _Tested:
    """That is the search's build if there is one. The store may have been moved since the run."""
    if (remedy := result.diagnosis and result.diagnosis.remedy) and remedy.build_hash:
        place = folder.remedy / REMEDY_BUILD
        return _Tested(place, remedy.build_hash, not remedy.unmet, remedy.load_options, remedy.config_lines)
    if not (build := result.build):
        raise InputError(f"{result.label} ended before it had a build, so there is none to export.")
    place = store.cache.root.joinpath(*build.folder.parts[-2:])
    return _Tested(place, build.digest, result.status == "passed", build.load_options)


def _copy_verified(tested: _Tested, target: Path) -> dict[str, str]:
    """It is the copy that is verified. Returns the SHA-256 of each of its files, without those that goldrun added."""
    if not tested.folder.is_dir():
        raise InputError(f"The build is no longer in {tested.folder}. Run the config again, and export that run.")
    shutil.copytree(tested.folder, target, ignore=shutil.ignore_patterns("__pycache__"))
    files = folder_digests(target)
    if tested.digest not in (digest_of(files), converted_digest(files)):
        raise InputError(
            f"{tested.folder} is no longer the build that was tested. Run the config again, and export that run."
        )
    shutil.rmtree(target / OWN_FOLDER, ignore_errors=True)
    for name in (name for name in files if Path(name).name == RECIPE_FILE):
        (target / name).unlink(missing_ok=True)
    return {f"{target.name}/{name}": digest for name, digest in files.items() if (target / name).exists()}


def export_build(store: Store, run_id: str, case: str | None, out: Path, *, force: bool) -> dict[str, Any]:
    """Fills a new or empty folder, wholly or not at all, and returns what its manifest says."""
    row = _one_case(store, run_id, case)
    folder = CaseFolder.of(store, run_id, Path(row["case_id"]).name)
    try:
        result = folder.read_result()
    except ValueError as error:
        raise InputError(f"{folder.result_file} is damaged. Run the config again, and export that run.") from error
    if result is None:
        raise InputError(f"The artifacts of {run_id} are gone. Run the config again, and export that run.")
    if not ((tested := _tested_build(store, folder, result)).passed or force):
        raise InputError(f"{result.label} did not pass: {(result.reason or '').splitlines()[0]}\n{_FORCE}")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} is in the way. Name a new or an empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".goldrun-") as name:
        files = _copy_verified(tested, (staged := Path(name)) / "build")
        render(store, store.report(run_id), staged / "report")
        manifest = {key: row[key] for key in ("name", "run_id", "case_id", "label", "precision", "model_hash")}
        manifest |= {key: json.loads(row[key] or "null") for key in ("params", "runtime", "hardware")}
        manifest |= {"passed": tested.passed, "build_hash": tested.digest, "files": files}
        manifest |= {"load_options": tested.load_options, "config_lines": tested.config_lines}
        (staged / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8")
        (staged / "SHA256SUMS").write_text("".join(f"{digest}  {file}\n" for file, digest in files.items()), "utf-8")
        for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
            path.rename(out / path.name)
    return manifest

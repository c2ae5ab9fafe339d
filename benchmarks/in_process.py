"""Takes a case through goldrun's own stages in this process, without Prefect and without a process per execution.

The product makes every decision. This leaves out the lease, the operators' profile, the report, and the further
trials that narrow down a fault which dumping hides. A runtime that crashes takes the process with it.
"""

import contextlib
import logging
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from unittest import mock

from goldrun.checks.comparison import compare_trial
from goldrun.checks.decision import concluded
from goldrun.checks.fixing import FileFixer
from goldrun.checks.goldens.choice import case_goldens
from goldrun.diagnosis.inquiry import Examiner, Inquiry
from goldrun.profiles.speed import summarise
from goldrun.runner import main as runner
from goldrun.runtimes.context import case_opened, context_of
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.errors import ExecutionError
from goldrun.schemas.interfaces import CommandResult
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan, Evidence
from goldrun.schemas.records import Batch, Build, CaseResult, InputSet
from goldrun.store.layout import Store
from goldrun.store.results import folder_of, scratch_of
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder

#: These modules start a Python program for the goldens, a lowered model or the route through its branches.
_STARTERS = ("goldrun.models.onnx.on_host", "goldrun.models.onnx.model")


def _run_here(argv: Sequence[str], *, cwd: Path | None = None, **_: object) -> CommandResult:
    """Stands in for run_process, for `python -c CODE` and `python -m MODULE`."""
    place = next(index for index, word in enumerate(argv) if word in ("-c", "-Pc", "-m", "-Pm"))
    try:
        with contextlib.chdir(cwd or Path()), mock.patch.object(sys, "argv", list(argv[place + 1 :])):
            if argv[place].endswith("c"):
                exec(argv[place + 1], {})
            else:
                runpy.run_module(argv[place + 1], run_name="__main__")
    except (SystemExit, Exception) as error:
        return CommandResult(1, str(error), 0)
    finally:
        logging.disable(logging.NOTSET)  # A program may have silenced what it took for its own process.
    return CommandResult(0, "", 0)


@dataclass
class _Here:
    """A site that calls the runner in this process."""

    build_folder: PurePosixPath
    inputs_folder: PurePosixPath
    scratch: Path
    python: str = sys.executable
    threads: int | None = 1
    launcher: Sequence[str] = ()
    has_profiler: bool = False

    @classmethod
    def of(cls, build: Build, inputs: InputSet, scratch: Path) -> "_Here":
        return cls(PurePosixPath(build.folder), PurePosixPath(inputs.folder), scratch)

    def execute(
        self,
        name: str,
        command: Callable[[PurePosixPath], Sequence[str]],
        *,
        files: Mapping[str, Any],
        timed: bool,
        profiled: bool = False,
    ) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "request.json").write_bytes(files["request.json"])
        try:
            with contextlib.chdir(folder):
                runner.main()
        except SystemExit as refusal:
            raise ExecutionError(str(refusal)) from None
        return folder


def _stages(plan: CasePlan, result: CaseResult) -> Iterator[CaseResult]:
    """The app runs before the goldens are made, so that its outputs are there even if those cannot be."""
    context, folder, scratch = context_of(plan), folder_of(plan), scratch_of(plan)
    app, inputs = context.app, context.inputs
    build = app.build(inputs)
    timing, outputs = app.time(_Here.of(build, inputs, scratch), build, inputs, plan.config.profile)
    convert_dumps(outputs, folder.outputs)
    yield (result := replace(result, build=build, timing=timing))

    goldens, batch = case_goldens(context, inputs, build, plan.run_id, scratch), Batch((0,))
    if len(context.network.nodes) == 1:  # It has nothing but its outputs to dump.
        shutil.copytree(folder.outputs, folder.dumps)
    else:
        tapped = app.build_tapped(inputs, batch) if app.dumps_from_another_build else build
        convert_dumps(app.dump(_Here.of(tapped, inputs, scratch), tapped, inputs, batch), folder.dumps)
    evidence = Evidence(plan, inputs, build.computed_in(timing.precision), goldens)
    verdict = compare_trial(evidence, folder, summarise(timing), None)
    yield (result := replace(result, goldens=goldens, verdict=verdict))

    inquiry, shown = Inquiry(), [TensorFolder.read(each) for each in (folder.outputs, folder.dumps)]
    try:
        Examiner(evidence, inquiry).examine(shown, 0, fails=True)
    except Exception as error:  # The verdict stands, as in a run.
        yield replace(result, diagnosis=replace(inquiry.diagnosis, problem=repr(error)))
    else:
        yield replace(result, diagnosis=inquiry.diagnosis)


def run_here(config: dict[str, Any], store: Store, run_id: str) -> tuple[CaseResult, TensorFolder]:
    """Returns the result of a config of one case and one sample, and the outputs that its app gave."""
    (case,) = expand_cases(load_document(config, {}))
    result, errors, outputs = CaseResult.begin(case), [], TensorFolder(Path())
    with contextlib.ExitStack() as stack:
        for module in _STARTERS:
            stack.enter_context(mock.patch(f"{module}.run_process", _run_here))
        try:
            plan = FileFixer(store, run_id).plan(case)
            scratch_of(plan).mkdir(parents=True)
            stack.enter_context(case_opened(plan))
            for fuller in _stages(plan, result):
                result, outputs = fuller, TensorFolder.read(folder_of(plan).outputs)
        except Exception as error:  # Whatever went wrong is the case's error, as in a run.
            errors.append(Outcome.broken_off(error))
    return concluded(result, errors, ()), outputs

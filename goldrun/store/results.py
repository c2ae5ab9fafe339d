"""Reads and writes what a run keeps among its artifacts: the planned cases, and a folder and result for each."""

import json
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.plans import CasePlan, Saved
from goldrun.schemas.records import CaseResult, RunResult
from goldrun.store.layout import Store
from goldrun.system.outputs import replacing

#: This file says why the report did not reach the config's `publish`.
UNSENT = "unpublished.txt"
STEPS_FOLDER = "steps"
_RESULT = TypeAdapter(CaseResult)


@dataclass(frozen=True)
class CaseFolder:
    path: Path

    @classmethod
    def of(cls, store: Store, run_id: str, case_id: str) -> "CaseFolder":
        return cls(store.artifacts(run_id) / case_id)

    @property
    def outputs(self) -> Path:
        return self.path / "outputs"

    @property
    def dumps(self) -> Path:
        return self.path / "dumps"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def profile(self) -> Path:
        return self.path / "profile"

    @property
    def reproducers(self) -> Path:
        return self.path / "reproducers"

    @property
    def remedy(self) -> Path:
        """This folder has the precision search's best build, and its config lines."""
        return self.path / "remedy"

    @property
    def steps(self) -> Path:
        """This has a folder like the case's own for each single step that was replayed or profiled."""
        return self.path / STEPS_FOLDER

    @property
    def step_rows(self) -> Path:
        return self.path / "steps.parquet"

    @property
    def tensor_rows(self) -> Path:
        return self.path / "tensors.parquet"

    @property
    def sample_rows(self) -> Path:
        return self.path / "samples.parquet"

    @property
    def baseline_rows(self) -> Path:
        """In a validation, this file has each sample's answers with the old model's in the golden's place."""
        return self.path / "baseline.parquet"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    def clear(self) -> None:
        """Removes what an interrupted try left, and nothing that somebody has put beside that."""
        for folder in (self.outputs, self.dumps, self.logs, self.profile, self.reproducers, self.remedy, self.steps):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self.tensor_rows, self.sample_rows, self.baseline_rows, self.step_rows):
            file.unlink(missing_ok=True)

    def write_traceback(self, error: Exception) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        (self.logs / "error.log").write_text("".join(traceback.format_exception(error)), "utf-8")
        if isinstance(error, GoldrunError) and error.log:
            (self.logs / f"{error.log[0]}.log").write_text(error.log[1], "utf-8")

    def write_result(self, result: CaseResult) -> None:
        """Writes the result in one step, which marks the case as finished."""
        self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.result_file) as partial:
            partial.write_text(json.dumps(asdict(result), default=str))

    def read_result(self) -> CaseResult | None:
        path = self.result_file
        return _RESULT.validate_python(json.loads(path.read_bytes())) if path.exists() else None


def saved_plan(store: Store, run_id: str, case_id: str) -> Saved[CasePlan]:
    """Returns where the resolve stage saves a case's plan, for whichever host runs the case."""
    return Saved(store.work(run_id) / f"{case_id}.plan")


def scratch_of(plan: CasePlan) -> Path:
    """Returns the case's scratch folder, which lasts as long as its flow."""
    return Store(plan.store).work(plan.run_id) / plan.case.id


def folder_of(plan: CasePlan) -> CaseFolder:
    return CaseFolder(CaseFolder.of(Store(plan.store), plan.run_id, plan.case.id).path / plan.subfolder)


def write_plan(store: Store, run_id: str, cases: Sequence[Case]) -> None:
    store.artifacts(run_id).mkdir()
    (store.artifacts(run_id) / "plan.json").write_text(json.dumps([case.to_json() for case in cases]))


def forget_plan(store: Store, run_id: str) -> None:
    """Without its plan, a run that a mistake in its config ended is not taken for an interrupted one."""
    (store.artifacts(run_id) / "plan.json").unlink()


def read_plan(store: Store, run_id: str) -> list[Case]:
    return list(map(Case.from_json, json.loads((store.artifacts(run_id) / "plan.json").read_bytes())))


def read_run(store: Store, run_id: str, cases: Sequence[Case]) -> RunResult:
    results = (CaseFolder.of(store, run_id, case.id).read_result() for case in cases)
    unsent = store.artifacts(run_id) / UNSENT
    problem = unsent.read_text("utf-8") if unsent.exists() else None
    return RunResult(run_id, store.report(run_id), store.artifacts(run_id), tuple(filter(None, results)), problem)

"""Runs a bisection's case at one commit or release: by itself, or in turns with the good end."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from goldrun.bisection.symptoms import Observation
from goldrun.bisection.versions import Sections, Versions, as_own_reference, case_at, held_against, lightened
from goldrun.flows.case import run_case
from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.server.leases import sharing_devices
from goldrun.flows.trial import run_trial, trial_folder
from goldrun.runtimes.context import case_opened
from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.bisections import Candidate
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import DeviceError, ServerError
from goldrun.schemas.plans import CasePlan, Rival, Saved, Trial
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import folder_of, saved_plan, scratch_of
from goldrun.system.locks import host_work
from goldrun.tasks.build import build_app
from goldrun.tasks.inputs import make_inputs
from goldrun.tasks.resolve import resolve_case


@dataclass(frozen=True)
class Bench:
    """Holds the good end, whose files stay for the whole bisection."""

    store: Store
    run_id: str
    case: Case
    versions: Versions
    good_sections: Sections
    own_goldens: bool
    shared_server: bool

    def _plan(self, candidate: Candidate, own: Sections) -> CasePlan:
        sections = own if self.own_goldens else held_against(self.good_sections, own, self.case)
        case = Saved.of(case_at(self.case, candidate, sections), self.store.work(self.run_id))
        return as_own_reference(resolve_case(self.store.root, self.run_id, case).read(), self.case)

    @cached_property
    def good(self) -> CasePlan:
        return self._plan(self.versions.candidates[0], self.good_sections)

    @contextmanager
    def planned(self, candidate: Candidate) -> Iterator[CasePlan]:
        """Raises BuildError or InputError if the candidate's config, files or export cannot be used."""
        if candidate == self.versions.candidates[0]:
            yield self.good
            return
        with ExitStack() as stack:
            with host_work():
                own = stack.enter_context(self.versions.opened(candidate, self.store.work(self.run_id)))
            yield self._plan(candidate, own)

    def run(self, plan: CasePlan) -> CaseResult:
        """Runs the plan as a run would, in a subflow."""
        saved_plan(self.store, self.run_id, plan.case.id).write(plan)
        folder_of(plan).result_file.unlink(missing_ok=True)
        subflow = run_case.with_options(flow_run_name=plan.case.label.replace("{", "{{").replace("}", "}}"))
        with unmasking_interruptions():
            state = subflow(
                plan.case.to_json(), str(self.store.root), self.run_id, self.shared_server, return_state=True
            )
        if (result := folder_of(plan).read_result()) is None:
            raise ServerError(f"{plan.case.label} left no result. {state.message}")
        return result

    def observe(self, plan: CasePlan) -> Observation:
        return Observation.of(self.run(lightened(plan)))

    def require_device(self) -> None:
        """A candidate is to blame for not running only if the good end still runs."""
        if not (seen := self.observe(self.good)).has_run:
            advice = "Mend the device, and go on with --resume."
            raise DeviceError(f"The good end no longer runs either. {advice}\n{seen.problem}")

    def time(self, plan: CasePlan, min_effect: float) -> SpeedRatio:
        """Times the plan's build in turns with the good end's, until its side of `min_effect` is clear."""
        good, plan = (
            self.good,
            plan.varied(validation=plan.config.validation.model_copy(update={"min_effect": min_effect})),
        )
        with ExitStack() as stack:
            doing = f"{plan.config.name}, bisection {self.run_id}"
            stack.enter_context(sharing_devices(doing, through_server=self.shared_server))
            for each in (good, plan):
                scratch_of(each).mkdir(exist_ok=True)
                stack.callback(shutil.rmtree, scratch_of(each), ignore_errors=True)
                stack.enter_context(case_opened(each))
            inputs = make_inputs(good)
            rival = Rival(plan, build_app(plan, inputs))
            trial = Trial(good, inputs, stack.enter_context(trial_folder(good)), rival=rival)
            turns = run_trial("bisect", trial, build_app(good, inputs)).turns
        assert turns
        return turns[0]

"""What a bisection searches through, and the case that it runs at each point."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from goldrun.schemas.bisections import Candidate
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.document import Document
from goldrun.schemas.config.messages import describe_mistakes
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.config.root import ApprovedGolden, Config, ModelGolden
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.interfaces import SourceModel
from goldrun.schemas.plans import CasePlan

#: These are sections of a config as JSON, whose paths are absolute.
Sections = dict[str, Any]

#: These sections say what is right. They are the good end's at every step, unless the question says otherwise.
TRUTH = ("golden", "inputs", "task")


class Versions(Protocol):
    """The commits of a repository, or the releases of a package."""

    #: The good end comes first and the bad end last, and each comes after its parents.
    candidates: Sequence[Candidate]
    #: These tell a reader what did not vary with the candidates.
    notes: list[str]

    def opened(self, candidate: Candidate, scratch: Path) -> AbstractContextManager[Sections]:
        """Yields the `app` section and those of TRUTH, whose files last until it is left."""


def is_own_reference(config: Config) -> bool:
    return isinstance(config.golden, ModelGolden) and config.golden.chosen_model() is None


def held_against(good: Sections, own: Sections, case: Case) -> Sections:
    """Returns a candidate's app with the good end's goldens. A model is held against the good end's model."""
    sections, model, choice = good | {"app": own["app"]}, good["app"].get("model"), case.config.app.chosen_model()
    if not is_own_reference(case.config) or model == own["app"].get("model"):
        return sections
    if choice and issubclass(class_of(MODELS, choice.kind), SourceModel):
        return sections | {
            "golden": {"kind": choice.kind, "model": model, "trust_remote_code": choice.trust_remote_code}
        }
    return sections | {"golden": good["golden"] | {"model": model}}


def as_own_reference(plan: CasePlan, case: Case) -> CasePlan:
    """A model that is still the good end's is judged exactly as in a run. The plan's models go by their content."""
    config = plan.config
    if is_own_reference(case.config) and getattr(config.golden, "model", None) == getattr(config.app, "model", ""):
        return plan.varied(golden=case.config.golden)
    return plan


def case_at(case: Case, candidate: Candidate, sections: Mapping[str, Any]) -> Case:
    """Returns the case with an id of its own. It has no waivers, and is neither held against history nor part of it."""
    data = case.to_json()["config"] | {**sections, "waivers": []}
    data["history"] = data["history"] | {"gate": False, "experiment": True}
    data |= {"schedule": None, "validation": data["validation"] | {"baseline": None}}
    data["diagnose"] = data["diagnose"] | {"search": False}
    if isinstance(case.config.golden, ApprovedGolden):
        data["golden"] = data["golden"] | {"case": case.config.golden.case or case.id}
    try:
        config = Config.model_validate(data)
    except ValidationError as error:
        raise ConfigError(describe_mistakes(error, Document(str(candidate), Path(), data))) from error
    return replace(case, params={**case.params, candidate.kind: candidate.short}, config=config)


def lightened(plan: CasePlan) -> CasePlan:
    """Leaves out the executions and the diagnosis that no gate needs."""
    config = plan.config
    needs_dumps = config.gates.tensors or config.gates.coverage is not None or config.diagnose.fail_on_culprit
    quick = {"operator_runs": 0, "counters": [], "calibrate": False} | ({} if needs_dumps else {"dump_samples": 0})
    diagnose = config.diagnose.model_copy(update={"enabled": config.diagnose.fail_on_culprit, "ranking_s": 0})
    return plan.varied(profile=config.profile.model_copy(update=quick), diagnose=diagnose)

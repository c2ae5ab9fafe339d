"""The one place that turns a case's outcomes and waivers into its status."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from goldrun.schemas.config.unattended import Waiver as WaiverConfig
from goldrun.schemas.errors import EXIT_FAILED, EXIT_PASSED
from goldrun.schemas.outcomes import Decision, Outcome, Status, Waiver
from goldrun.schemas.records import CaseResult
from goldrun.tensors.names import matches


def _covers(waiver: Waiver, outcome: Outcome) -> bool:
    group = outcome.id.partition(".")[0]
    return not waiver.checks or any(pattern == group or matches(pattern, outcome.id) for pattern in waiver.checks)


def _remark(waiver: Waiver, outcomes: Sequence[Outcome]) -> str:
    statuses = {each.status for each in outcomes if _covers(waiver, each)}
    named = ", ".join(waiver.checks)
    if not statuses:
        return f"The case's waiver names {named}, but no such check was made: {waiver.reason}"
    if statuses == {"passed"}:
        return f"{named or 'The case'} has started to pass, so its waiver can go: {waiver.reason}"
    subject = f"The waiver of {named}" if named else "The case's waiver"
    return f"{subject} {'expired on' if waiver.expired else 'holds until'} {waiver.until}: {waiver.reason}"


def decide(outcomes: Sequence[Outcome], configured: Sequence[WaiverConfig], today: date) -> Decision:
    """Decides the status. Any failed check fails the case, and a pass needs every check to have been made.

    Waivers excuse a case only if they cover each of its failures, and never if something went unchecked.
    """
    if not outcomes:
        raise ValueError("A case without any outcome cannot be decided.")
    failed = [each for each in outcomes if each.status == "failed"]
    unchecked = [each for each in outcomes if each.status == "unchecked"]
    # Of several that name the same checks, the one that lasts longest counts.
    longest = {tuple(each.check): each for each in sorted(configured, key=lambda each: each.until)}
    waivers = [Waiver(each.reason, each.until, each.until < today, checks) for checks, each in longest.items()]
    waivers.sort(key=lambda waiver: (not any(_covers(waiver, each) for each in failed), waiver.expired, waiver.until))

    status: Status
    if failed:
        in_force = [waiver for waiver in waivers if not waiver.expired]
        is_excused = not unchecked and all(any(_covers(waiver, each) for waiver in in_force) for each in failed)
        status, exit_code = "failed", EXIT_PASSED if is_excused else EXIT_FAILED
    elif unchecked:
        status, exit_code = "error", max(each.exit_code for each in unchecked)
    else:
        status, exit_code = "passed", EXIT_PASSED
    reason = "\n".join(each.reason or "" for each in (*failed, *unchecked)) or None
    remarks = () if status == "error" else tuple(_remark(waiver, outcomes) for waiver in waivers)
    return Decision(status, exit_code, reason, waivers[0] if waivers else None, remarks)


def concluded(result: CaseResult, errors: Sequence[Outcome], waivers: Sequence[WaiverConfig]) -> CaseResult:
    """Returns the result with its status. Its verdict then holds the outcomes of all its checks."""
    checks = (result.verdict, result.diagnosis, result.standing, result.validation)
    outcomes = (*(each for check in checks if check for each in check.outcomes), *errors)
    decision = decide(outcomes, waivers, result.started_at.date())
    return replace(
        result,
        verdict=result.verdict and replace(result.verdict, outcomes=outcomes),
        status=decision.status,
        exit_code=decision.exit_code,
        reason=decision.reason,
        waiver=decision.waiver,
        waiver_remarks=decision.remarks,
        failed_checks=tuple(each.id for each in outcomes if each.status == "failed"),
    )

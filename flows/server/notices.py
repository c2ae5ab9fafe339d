"""Posts summaries through Prefect's notification blocks, and calls the heartbeat's monitor."""

import html
import os
from typing import Any

import httpx

from goldrun.report.render import SUMMARY
from goldrun.report.summary import headline, not_checked_by_case, notes_by_case, what_went_wrong
from goldrun.report.zoo import ZooSummary, headline_of, outcome_of
from goldrun.schemas.config.unattended import Heartbeat, Notify, Outcome
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.records import RunResult
from goldrun.system.progress import log

POST_AGAIN_S = 300
_MOST_LINES = 15
_HEARTBEAT_TIMEOUT_S = 10


def secret_address(variable: str | None, section: str) -> str:
    url = os.environ.get(variable or "", "").strip()
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"${variable} must hold the webhook's address.", key=(section, "url_env"))
    return url


def address_of(target: Notify) -> tuple[str | None, str | None]:
    return target.url_env, target.block


def open_block(target: Notify) -> Any:
    from prefect.blocks.core import Block
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    if target.block:
        try:
            block = Block.load(target.block)
        except ValueError as error:
            raise ConfigError(
                f"the server has no block {target.block}. Make it in the UI.", key=("notify", "block")
            ) from error
        if not hasattr(block, "notify"):
            raise ConfigError(f"{target.block} is not a notification block.", key=("notify", "block"))
        return block
    url = secret_address(target.url_env, "notify")
    return CustomWebhookNotificationBlock(
        name="goldrun", url=url, json_data={"text": "{{body}}", "subject": "{{subject}}"}
    )


def _escaped(text: str) -> str:
    """Escapes a text, so that a chat sees no mention or link in it, and a block no placeholder for its secrets."""
    return html.escape(" ".join(text.split())[:500], quote=False).replace("{{", "{ {").replace("@", "@\u200b")


def _without_address(error: Exception) -> str:
    """Describes a failed request. The error's own message may hold the secret address."""
    return f"status {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else type(error).__name__


def post(target: Notify, outcome: Outcome, subject: str, lines: list[str], block: Any = None) -> bool:
    """Returns False if the post failed, which changes no verdict. A `block` that is already open needs no server."""
    if outcome not in target.when:
        return True
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    try:
        (block or open_block(target)).notify("\n".join(map(_escaped, (subject, *lines))), subject=_escaped(subject))
    except ConfigError as error:
        log.warning("The summary was not posted: %s", error)
    except Exception as error:
        where = target.block or f"${target.url_env}"
        log.warning("The summary was not posted to %s: %s.", where, _without_address(error))
    else:
        return True
    return False


def send_heartbeat(target: Heartbeat) -> None:
    try:
        url = secret_address(target.url_env, "heartbeat")
        httpx.get(url, timeout=_HEARTBEAT_TIMEOUT_S, follow_redirects=True).raise_for_status()
    except Exception as error:
        log.warning("The heartbeat did not reach $%s: %s.", target.url_env, _without_address(error))


def post_run(target: Notify, run: RunResult) -> None:
    lines = [f"{label}: {text}" for label, text in what_went_wrong(run)]
    lines += notes_by_case([(case.label, case.changes) for case in run.cases])
    lines += not_checked_by_case([(case.label, case.not_checked) for case in run.cases])
    post(target, outcome_of(run.exit_code), f"{run.cases[0].name}: {headline(run)}", [f"Report: {run.report}", *lines])


def post_zoo(summary: ZooSummary) -> None:
    """Posts once to each address, about the configs that name it and the broken ones that name none."""
    targets = {address_of(each.member.notify): each.member.notify for each in summary.entries if each.member.notify}
    for address, target in targets.items():
        entries, due = [], []
        for each in summary.entries:
            own, outcome = each.member.notify or (None if each.run else target), outcome_of(each.member.exit_code)
            if own and address_of(own) == address:
                entries.append(each)
                due += [(own, outcome)] if outcome in own.when else []
        # Each config's first problem comes before any config's second, as a long message is cut short.
        ranked = sorted((pair for each in entries for pair in enumerate(each.problems)), key=lambda pair: pair[0])
        lines = [" ".join((f"{place}: {problem.sentence}", *problem.details[-1:])) for _, (place, problem) in ranked]
        if due:
            post(*due[0], headline_of(entries), [f"Summary: {summary.folder / SUMMARY}", *lines])

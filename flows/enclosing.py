"""Shows work that starts other flows as their parent in Prefect."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect import State, flow
from prefect.states import Completed, Failed

from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.schemas.errors import GoldrunError, ServerError, explain

Result = TypeVar("Result")


def as_flow(
    name: str, run_name: str, work: Callable[[], Result], verdict: Callable[[Result], tuple[bool, str]]
) -> Result:
    """Returns the work's result. `verdict` says whether the flow run has succeeded, and gives its message.

    The work is no parameter of the flow, since Prefect would search all that it holds and send that to the server.
    """
    results, errors = list[Result](), list[Exception]()

    @flow(name=name, flow_run_name=run_name, persist_result=False)
    def enclosing() -> State[Any]:
        try:
            with unmasking_interruptions():
                results.append(work())
        except Exception as error:
            errors.append(error)
            raise
        succeeded, message = verdict(results[0])
        return (Completed if succeeded else Failed)(message=message)

    try:
        with unmasking_interruptions():
            enclosing(return_state=True)
    except Exception as error:
        if not (results or errors):
            raise ServerError(f"The Prefect server failed. {explain(error)}") from error
    if not results:
        raise errors[0] if errors else GoldrunError(f"Prefect did not start {name}.")
    return results[0]

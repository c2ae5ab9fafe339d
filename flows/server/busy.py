"""Repeats a request inside the server when SQLite has refused it.

SQLite refuses a write that crosses another, as recording a subflow often crosses the events of the task before it.
Prefect's client would try again too, but only after two seconds.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_RECORDING = ("/api/flows/", "/api/flow_runs/", "/api/task_runs/")
_PAUSES_S = (0.02, 0.05, 0.1, 0.2)


def repeating_when_busy(app: Application) -> Application:
    async def handle(scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in _RECORDING:
            await app(scope, receive, send)
            return
        request, answer = [await receive()], list[Message]()
        while request[-1].get("more_body"):
            request.append(await receive())
        unread: list[Message] = []

        async def receive_again() -> Message:
            return unread.pop(0) if unread else await receive()

        async def hold_back(message: Message) -> None:
            answer.append(message)

        for pause_s in _PAUSES_S:
            unread[:], answer[:] = request, []
            with suppress(Exception):  # The last try, below, lets it reach the log.
                await app(dict(scope), receive_again, hold_back)
            if answer and answer[0]["status"] < 500:
                for message in answer:
                    await send(message)
                return
            await asyncio.sleep(pause_s)
        unread[:] = request
        await app(scope, receive_again, send)

    return handle

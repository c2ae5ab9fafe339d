"""goldrun's own Prefect server, seen from outside the process."""

import os
import socket
import subprocess
import sys

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from goldrun.flows.server.busy import repeating_when_busy


def test_a_configured_server_that_is_down_is_an_error_not_replaced(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/api"
        done = project.cli("run", project.config(), PREFECT_API_URL=url)
    assert done.returncode == 3
    assert f"{url} does not answer" in done.stderr


def test_telemetry_is_off_before_any_dependency_is_imported():
    code = (
        "import goldrun, os, sys\n"
        "assert not {'prefect', 'onnxruntime', 'huggingface_hub', 'numpy'} & set(sys.modules)\n"
        "from prefect.settings import get_current_settings\n"
        "from huggingface_hub import constants\n"
        "print(get_current_settings().server.analytics_enabled, constants.HF_HUB_DISABLE_TELEMETRY,"
        " os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    env = {"PREFECT_HOME": os.environ["PREFECT_HOME"]}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["False", "True", "1"]


@pytest.mark.parametrize(("refusals", "status", "tries"), [(0, 201, 1), (3, 201, 4), (9, 503, 5)])
def test_a_request_that_the_database_refuses_is_repeated_at_once(refusals, status, tries):
    bodies = []

    async def record(request):
        bodies.append(await request.body())
        return Response(status_code=503 if len(bodies) <= refusals else 201)

    app = repeating_when_busy(Starlette(routes=[Route("/api/flow_runs/", record, methods=["POST"])]))
    assert TestClient(app).post("/api/flow_runs/", content=b"run").status_code == status
    assert bodies == [b"run"] * tries

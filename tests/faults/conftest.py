import subprocess

import pytest


@pytest.fixture
def unshare():
    """Starts a command in new namespaces, of the kinds that follow."""
    if subprocess.run("unshare -rmn true", shell=True, capture_output=True).returncode:
        pytest.skip("needs namespaces")
    return ["unshare", "-r"]

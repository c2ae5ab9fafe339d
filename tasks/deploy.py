"""The deploy stage as a Prefect task."""

from goldrun.devices.site import DeviceSite
from goldrun.schemas.records import Build, InputSet
from goldrun.tasks.stage import stage


@stage("deploy", on_device=True)
def deploy(site: DeviceSite, build: Build, inputs: InputSet) -> dict[str, str]:
    """Returns the device's facts."""
    site.deploy(build.folder, build.inputs_folder or inputs.folder)
    return site.attempt(site.board.facts)

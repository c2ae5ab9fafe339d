"""The deploy stage takes the device, and puts a build and its inputs on it."""

from goldrun.schemas.plans import Deployment, Lease, Saved, Trial
from goldrun.schemas.records import Build
from goldrun.tasks._stage import at_site, stage


@stage("deploy", host_only=False)
def deploy(trial: Saved[Trial], build: Build, lease: Lease) -> Deployment:
    with at_site(lease) as site:
        site.deploy(build.folder, build.inputs_folder or trial.read().inputs.folder)
        return Deployment(trial, build, lease, site.attempt(site.board.facts))

"""Runs a converted model with the user's AscendCL application, which is a native app in Huawei's layout."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path, PurePosixPath

from goldrun.devices.wrapped import WrappedSite
from goldrun.runtimes.ascend.ais_bench import ACL_FILE
from goldrun.runtimes.ascend.atc import MODEL_FOLDER, toolkit_identity
from goldrun.runtimes.ascend.toolkit import host_prefix, missing
from goldrun.runtimes.native.runtime import NativeRuntime
from goldrun.schemas.config.apps import NativeAppConfig
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.records import Batch, Build, Entry, InputSet, RawDumps, Timing
from goldrun.store.cache import Cache
from goldrun.store.sources import require_path

#: This script runs in the build folder, before each start of the application.
_LAUNCHER = """
mkdir -p src data out && ln -sf "$GOLDRUN_INPUTS"/* data/ && cp "$GOLDRUN_ACL" src/acl.json && cd out || exit
case $1 in out/*) set -- "../$@" ;; esac
exec "$@"
"""


class Application:
    acl_limit_bytes = math.inf

    def __init__(self, config: Config, model: Model, npu: int, cache: Cache) -> None:
        app = config.app
        assert isinstance(app, AscendAppConfig)
        assert app.sources
        if not require_path(app.sources, ("app", "sources")).is_dir():
            raise ConfigError("is a file. Name the folder that holds src, out, data and model.", key=("app", "sources"))
        program, *arguments = app.run
        native = NativeAppConfig(
            kind="native",
            sources=[app.sources],
            run=[str("out" / PurePosixPath(program)) if "/" in program else program, *arguments],
            **app.model_dump(include={"build", "build_env", "depends_on", "build_timeout_s"}),
        )
        self._native = NativeRuntime(config.model_copy(update={"app": native}), cache, model, host_prefix(app))
        self._native.describe()
        self._acl_file, self._model, self._npu, self._cache = app.sources / "src" / ACL_FILE, model, npu, cache
        self._app = app
        self.acl_settings()

    def acl_settings(self) -> dict[str, object]:
        """Returns the application's own acl.json, without any dumping or profiling that was left switched on."""
        try:
            own = json.loads(self._acl_file.read_bytes().strip() or "{}") if self._acl_file.exists() else {}
            return {key: value for key, value in own.items() if key not in ("dump", "profiler")}
        except (ValueError, AttributeError) as error:
            problem = f"{self._acl_file} is not a JSON object: {error}. Correct or delete it."
            raise ConfigError(problem, key=("app", "sources")) from error

    def assemble(self, compiled: Entry, inputs: InputSet) -> tuple[Entry, Path]:
        built = self._native.build(None, inputs, toolkit_identity(self._app))
        assert built.inputs_folder

        def make(folder: Path) -> None:
            # An application that loads a model of its own must fail, not pass on that one.
            shutil.copytree(built.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.om"))
            shutil.copytree(compiled.folder / MODEL_FOLDER, folder / MODEL_FOLDER, dirs_exist_ok=True)

        return self._cache.get("build", ("application", built.digest, compiled.digest), make), built.inputs_folder

    def _laid_out(self, site: Site) -> WrappedSite:
        return WrappedSite(
            site,
            lambda folder: ["env", f"GOLDRUN_ACL={folder / ACL_FILE}", f"GOLDRUN_NPU={self._npu}"],
            {},
            launcher=["sh", "-c", _LAUNCHER, "sh"],
        )

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        timing, outputs = self._native.time(self._laid_out(site), build, inputs, profile)
        return replace(timing, runtime={"program": "application"}), outputs

    def repeat(self, site: Site, build: Build, inputs: InputSet, iterations: int) -> Path:
        folder = self._native.run(self._laid_out(site), build, inputs, "operators", 1, iterations=iterations)
        if not any(folder.glob("outputs/0/*")):
            raise missing("The application wrote no outputs", folder)
        return folder

    def dump(self, site: Site, build: Build, inputs: InputSet, sample: int) -> tuple[Path, RawDumps]:
        outputs = self._native.dump(wrapped := self._laid_out(site), build, inputs, Batch((sample,)))
        return wrapped.folders[0], outputs

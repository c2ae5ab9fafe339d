"""Converts a model for an Ascend chip, and drives its three executions."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import get_args

from goldrun.devices.wrapped import WrappedSite
from goldrun.models.workload import cached_workload
from goldrun.runtimes.ascend.ais_bench import ACL_FILE, DUMP_FOLDER, AisBench
from goldrun.runtimes.ascend.application import Application
from goldrun.runtimes.ascend.atc import Compiled, compile_model, declared_precision
from goldrun.runtimes.ascend.doctor import examine_ascend
from goldrun.runtimes.ascend.dumps.folders import leaf_folders
from goldrun.runtimes.ascend.dumps.graph import Port
from goldrun.runtimes.ascend.dumps.pairing import Form, pair_dumps, sources_of
from goldrun.runtimes.ascend.msprof import exported_profile, under_profiler
from goldrun.runtimes.ascend.profile.inference import read_inference
from goldrun.runtimes.ascend.toolkit import advising, missing, with_toolkit
from goldrun.runtimes.base import ExecutingByKind
from goldrun.runtimes.checkup import Checkup, tiny_model
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps, Timing
from goldrun.schemas.tensors import RawTensor, Shape
from goldrun.store.cache import Cache
from goldrun.system.locks import host_work
from goldrun.tensors.manifest import TensorFolder

_PROFILER_WARMUP = 2
#: A trial dumps this many tensors, since some operators run no task and leave no dump.
_TRIAL_TENSORS = 10
_HF32_NOTE = "The chip computed some operators in HF32, which is about as precise as fp16, and is gated as fp16."
_HF32_KEPT = "atc kept some operators in HF32, which is about as precise as fp16. They are held to the limits of fp32."

#: This maps each of the model's tensors to the device's that equal it.
Sources = Mapping[str, list[Port]]


def _layers(sources: Sources) -> list[str]:
    return list(dict.fromkeys(name for ports in sources.values() for name, _ in ports))


def _split_to_fit(sources: Sources, room_bytes: float) -> list[Sources]:
    """Groups the tensors so that each group's layers fit as JSON. A tensor that does not fit alone is left out."""
    groups: list[dict[str, list[Port]]] = []
    free_bytes = 0.0
    for name, ports in sources.items():
        needed_bytes = len(json.dumps(_layers({name: ports})))
        if needed_bytes > room_bytes:
            continue
        if needed_bytes > free_bytes:
            groups.append({})
            free_bytes = room_bytes
        groups[-1][name] = ports
        free_bytes -= needed_bytes
    return list(groups)


class AscendRuntime(ExecutingByKind):
    # atc lowers the precision by itself.
    capabilities = Capabilities(
        dict.fromkeys(get_args(Precision), "source"), own_dumps=True, operator_times=True, accelerator="an NPU"
    )

    def __init__(self, config: Config, cache: Cache, model: Model) -> None:
        assert isinstance(config.app, AscendAppConfig)
        self._config, self._app, self._cache, self._model = config, config.app, cache, model
        self._npu = next(iter(config.devices.values())).npu

    @cached_property
    def _program(self) -> AisBench | Application:
        if self._app.sources:
            return Application(self._config, self._model, self._npu, self._cache)
        return AisBench(self._model.describe(), self._app.om_name, self._npu, self._cache)

    def describe(self) -> None:
        _ = self._program

    def checkup(self) -> Checkup:
        return Checkup(
            "ascend app",
            self._app.model_dump_json(exclude={"precision_mode", "fusion"}),
            None if self._app.sources else tiny_model({"atc_flags": []}),
            has_profiler=True,
            try_dumping=self._try_dumping,
            examine=lambda site, name: examine_ascend(site, name, self._app, self._npu),
        )

    def _shapes(self, inputs: InputSet) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        for (name, *_), tensor in TensorFolder.read(inputs.folder).tensors.items():
            if shapes.setdefault(name, tensor.shape) != tensor.shape:
                raise ConfigError(
                    f"The samples of {name!r} have the shapes {list(shapes[name])} and {list(tensor.shape)}, "
                    "and a converted model takes one. Pad them to one shape."
                )
        return shapes

    def build(self, exported: Exported | None, inputs: InputSet) -> Build:
        assert exported
        model = exported.facts
        entry, staged = self._program.assemble(
            compile_model(self._app, model, self._shapes(inputs), self._cache), inputs
        )
        precision = declared_precision(self._app.precision_mode, model)
        build = Build(
            entry.folder,
            entry.digest,
            entry.cached,
            precision,
            precision,
            model_digest=model.digest,
            inputs_folder=staged,
        )
        if precision != "fp32":
            return build
        compiled = Compiled.read(entry.folder)
        if compiled.uses_hf32 and not compiled.narrowest:
            is_wanted = any(
                flag.lstrip("-").startswith("allow_hf32") and "false" not in flag for flag in self._app.atc_flags
            )
            return (
                replace(build, gated_as="fp16", notes=(_HF32_NOTE,))
                if is_wanted
                else replace(build, notes=(_HF32_KEPT,))
            )
        return build.computed_in(compiled.narrowest)

    def _acl_json(self, folder: PurePosixPath, selection: Mapping[str, list[str]] | None) -> bytes:
        settings = self._program.acl_settings()
        if selection is not None:
            listed = [{"model_name": self._app.om_name, **selection}]
            settings["dump"] = {"dump_path": str(folder / DUMP_FOLDER), "dump_mode": "output", "dump_list": listed}
        return json.dumps(settings).encode()

    def _with_acl(self, site: Site, selection: Mapping[str, list[str]] | None = None) -> Site:
        """Without a `selection`, the executions dump nothing. With an empty one, they dump every layer."""
        return WrappedSite(
            site,
            lambda _: (),
            {ACL_FILE: lambda folder: self._acl_json(folder, selection), f"{DUMP_FOLDER}/.keep": b""},
        )

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        with advising():
            timing, outputs = self._program.time(self._with_acl(with_toolkit(site, self._app)), build, inputs, profile)
        version = Compiled.read(build.folder).graph.compiler_version
        facts = {"runtime": "ascend", **self._app.model_dump(include={"soc_version", "precision_mode"})}
        return replace(timing, runtime=facts | timing.runtime | ({"version": version} if version else {})), outputs

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        if not profile.operator_runs:
            return None
        warmup = min(profile.warmup, _PROFILER_WARMUP)
        with advising():
            profiled = self._with_acl(under_profiler(site, self._app))
            folder = self._program.repeat(profiled, build, inputs, warmup + profile.operator_runs)
        with host_work():
            recorded, compiled = exported_profile(folder, self._app), Compiled.read(build.folder)
            try:
                return read_inference(recorded, warmup, compiled.graph, compiled.nodes)
            except InputError as error:
                problem = str(error).removesuffix(".")
                raise missing(f"The profiler left an empty or unusable profile ({problem})", folder) from error

    def _forms(self, inputs: InputSet) -> dict[str, Form]:
        with suppress(UnknownWork):
            workload = cached_workload(self._model, inputs, self._cache)
            return {name: Form(size.shape, size.element_bytes is None) for name, size in workload.sizes.items()}
        return {}

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        model, compiled = self._model.describe(), Compiled.read(build.folder)
        sources, outputs = sources_of(compiled.graph, compiled.nodes), {spec.name for spec in model.outputs}
        wanted = [name for name in (model.tensors if batch.tensors is None else batch.tensors) if name not in outputs]
        chosen = {name: sources[name] for name in wanted if name in sources}
        is_whole = len(chosen) == len(sources.keys() - outputs)
        dumps = self._dump(site, build, inputs, batch.samples, chosen, is_whole=is_whole)
        fused = {name: "atc fused it away" for name in wanted if name not in chosen}
        return replace(dumps, skipped=fused | dumps.skipped)

    def _try_dumping(self, site: Site, build: Build, inputs: InputSet) -> bool:
        """Dumps and reads a few operators, even those of outputs. Returns False if the model has none to dump."""
        compiled = Compiled.read(build.folder)
        first = dict(islice(sources_of(compiled.graph, compiled.nodes).items(), _TRIAL_TENSORS))
        self._dump(site, build, inputs, (0,), first, is_whole=False)
        return bool(first)

    def _dump(
        self, site: Site, build: Build, inputs: InputSet, samples: tuple[int, ...], chosen: Sources, *, is_whole: bool
    ) -> RawDumps:
        """Each sample takes one execution, or several if one acl.json cannot list the chosen layers."""
        # An execution's folder lies beside the build's, and has a shorter name than this.
        frame = self._acl_json(site.build_folder.with_name("x" * 64), {"layer": []})
        groups = [chosen] if is_whole else _split_to_fit(chosen, self._program.acl_limit_bytes - len(frame))
        graph = Compiled.read(build.folder).graph
        listed = {name for group in groups for name in group}
        too_long = "its operator's name is too long for ais_bench's acl.json"
        skipped = {name: too_long for name in chosen if name not in listed}
        tensors: list[RawTensor] = []
        for sample in samples:
            has_dumped = False
            for group in groups or [{}]:
                selection = {} if is_whole else {"layer": _layers(group)}
                dumping = self._with_acl(with_toolkit(site, self._app), selection if group else None)
                with advising():
                    folder, outputs = self._program.dump(dumping, build, inputs, sample)
                if group:
                    leaves = leaf_folders(folder / DUMP_FOLDER)
                    has_dumped = has_dumped or bool(leaves)
                    with host_work():
                        # An application that warms up leaves a folder for each inference.
                        leaf = leaves[-1] if leaves else folder / DUMP_FOLDER
                        paired = pair_dumps(leaf, sample, graph, group, self._forms(inputs))
                    tensors += paired.tensors
                    skipped |= paired.skipped
            if listed and not has_dumped:
                raise missing(f"The app, whose acl.json asked for {self._app.om_name}.om, dumped nothing", folder)
            tensors += outputs.tensors
        return RawDumps(tuple(tensors), skipped)

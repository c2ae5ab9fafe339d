"""A package that adds a runtime: ONNX's own evaluator in NumPy. It knows nothing of dumps or of tensors' names."""

import json
import shutil

from goldrun.plugins import Capabilities, Execution, Time, Timing

#: This runs on the device. It writes each sample's k-th output to `<sample>-<k>.npy`.
PROGRAM = """
import json, sys, time, numpy, onnx.reference
build, inputs, iterations, samples = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])
evaluator = onnx.reference.ReferenceEvaluator(f"{build}/model.onnx")
listed = json.load(open(f"{inputs}/manifest.json"))["tensors"]

def feed(sample):
    return {each["name"]: numpy.load(f"{inputs}/{each['file']}") for each in listed if each["sample"] == sample}

first, times_ms = feed(0), []
for _ in range(iterations):
    started = time.perf_counter()
    evaluator.run(None, first)
    times_ms.append(1e3 * (time.perf_counter() - started))
for sample in samples:
    for k, output in enumerate(outputs := evaluator.run(None, feed(sample))):
        numpy.save(f"{sample}-{k}.npy", output)
json.dump({"times_ms": times_ms, "outputs": len(outputs)}, open("result.json", "w"))
"""


class NumpyRuntime:
    capabilities = Capabilities(forms={"fp32": "fp32", "fp16": "rounded-fp16"})

    def __init__(self, config, cache, model):
        self.cache = cache

    def build(self, model, inputs):
        def convert(folder):
            shutil.copytree(model.path.parent, folder, dirs_exist_ok=True)
            (folder / "run.py").write_text(PROGRAM)

        return model.built_into(self.cache.get("build", ("numpy", model.build.digest, PROGRAM), convert))

    def execute(self, site, build, request):
        is_timed = isinstance(request, Time)
        warmup, runs = (request.settings.warmup, request.settings.runs) if is_timed else (0, 0)
        samples = list(range(request.inputs.samples) if is_timed else request.batch.samples)
        arguments = [site.build_folder / "run.py", site.build_folder, site.inputs_folder, warmup + runs, samples]
        command = [site.python, *map(str, arguments)]
        folder = site.execute("timing" if is_timed else "dump", lambda _: command, files={}, timed=is_timed)

        result = json.loads((folder / "result.json").read_text())
        times_ms = tuple(result["times_ms"])
        return Execution(
            Timing(times_ms[:warmup], times_ms[warmup:], runtime={"runtime": "numpy"}) if is_timed else None,
            {sample: [folder / f"{sample}-{k}.npy" for k in range(result["outputs"])] for sample in samples},
        )

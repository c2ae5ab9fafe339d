"""How `goldrun doctor` tries a native app's compiler, and what that app needs of a device."""

from goldrun.runtimes.checkup import CUDA, CUDA_LIBRARIES, Checkup, TinyApp, tiny_program
from goldrun.schemas.config.apps import NativeAppConfig

_C = """#include <goldrun.h>
int main(void) {
    goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
    float *data = (float *)x.data, y[2];
    while (goldrun_iterate()) y[0] = 2 * data[0], y[1] = 2 * data[1];
    goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
    return 0;
}
"""
_CUDA = """#include <goldrun.h>
__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
int main() {
    goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
    float *y;
    goldrun_cuda(cudaMalloc(&y, x.bytes));
    while (goldrun_iterate()) twice<<<1, 2>>>((float *)x.data, y);
    goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
}
"""


def _tiny(app: NativeAppConfig) -> TinyApp:
    suffix = "cu" if app.target == "cuda" else "cpp" if any("++" in flag for flag in app.flags) else "c"
    # A header or library among the app's own sources is not there for another program.
    flags = [
        flag for before, flag in zip(["", *app.flags], app.flags, strict=False) if "-include" not in (before, flag)
    ]
    has_own = any(flag.startswith("-L") and not flag.startswith("-L/") for flag in app.flags)
    settings = {"run": None, "flags": flags, "input_format": "both", "libraries": [] if has_own else app.libraries}
    return tiny_program(f"twice.{suffix}", _CUDA if suffix == "cu" else _C, settings, input_on_gpu=suffix == "cu")


def native_checkup(app: NativeAppConfig, *, on_gpu: bool) -> Checkup:
    words = {*app.libraries, *app.flags, *app.cuda.flags}
    needs = {title for title, name in CUDA_LIBRARIES.items() if {name, f"-l{name}"} & words}
    return Checkup(
        {"c": "C app", "cuda": "CUDA app", None: "native app"}[app.target],
        app.model_dump_json(exclude={"fma", "precision"}),
        _tiny(app) if app.target else None,
        builds_sources=bool(app.target),
        needs=frozenset({CUDA, *needs} if needs or on_gpu else ()),
    )

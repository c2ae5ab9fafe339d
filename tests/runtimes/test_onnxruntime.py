import json

import pytest

from goldrun.runtimes.onnxruntime.profile import read_recording, read_trace
from goldrun.schemas.errors import DeviceError


def node(name, op_type, start, duration):
    return {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": duration, "args": {"op_name": op_type}}


def inference(start, scale):
    return [
        node("conv", "Conv", start + 1, 10 * scale),
        node("inner", "Add", start + 101, 2),
        node("inner", "Add", start + 104, 2),
        node("loop", "Loop", start + 100, 8),
        {"cat": "Session", "name": "model_run", "ts": start, "dur": 120},
    ]


def test_warm_up_is_left_out_and_a_loops_body_is_not_counted_twice(tmp_path):
    (tmp_path / "trace.json").write_text(json.dumps(inference(0, 9) + inference(200, 1) + inference(400, 2)))
    profile = read_trace(tmp_path / "trace.json", warmup=1)
    assert (profile.total_ps, profile.idle_ps) == (120e6, 97e6)
    assert [(op.name, op.time_ps, op.count) for op in profile.operators] == [("conv", 15e6, 1), ("loop", 8e6, 1)]
    assert [(each.start_ps, each.time_ps) for each in profile.timeline] == [(1e6, 20e6), (100e6, 8e6)]


def test_nodes_that_fell_back_to_the_cpu_are_listed(tmp_path):
    nodes = {"conv": "CUDAExecutionProvider", "nms": "CPUExecutionProvider"}
    events = [
        {"cat": "Node", "name": f"{name}_kernel_time", "ts": 1, "dur": 1, "args": {"op_name": "Op", "provider": used}}
        for name, used in nodes.items()
    ]
    (tmp_path / "trace").write_text(json.dumps([*events, {"name": "model_run", "ts": 0, "dur": 5}]))
    assert read_trace(tmp_path / "trace", 0, "CUDAExecutionProvider").cpu_fallback == ("nms",)
    assert read_trace(tmp_path / "trace", 0, "CPUExecutionProvider").cpu_fallback == ()


@pytest.mark.parametrize(
    ("op_type", "inputs", "result", "flops", "moved"),
    [
        ("QLinearConv", [[1, 8, 8, 16], *[[]] * 6], [1, 8, 8, 16], None, None),
        ("ConvTranspose", [[1, 16, 8, 8], [8]], [1, 8, 9, 9], None, None),
        ("LSTM", [[20, 1, 32], [1, 1, 64], [1, 1, 64]], [20, 1, 1, 64], None, 30),
        ("MatMul", [[2, 3, 8]], [2, 3, 5], 480, 30 + 4 * 8 * 5),
        ("MatMul", [[2, 3, 8], [8, 5]], [2, 3, 5], 480, 30),
    ],
)
def test_what_is_listed_in_place_of_packed_weights_is_not_taken_for_them(op_type, inputs, result, flops, moved):
    event = node("n", op_type, 1, 1)
    event["args"] |= {"input_type_shape": [{"float": s} for s in inputs], "output_type_shape": [{"float": result}]}
    event["args"] |= dict.fromkeys(("activation_size", "parameter_size", "output_size"), "10")
    (found,) = read_recording([event, {"name": "model_run", "ts": 0, "dur": 5}], 0).operators
    assert (found.flops, found.bytes_accessed, bool(found.note)) == (flops, moved, flops is None)


def test_an_unfinished_inference_is_left_out():
    assert read_recording(inference(0, 1) + inference(200, 1)[:-1], 0) == read_recording(inference(0, 1), 0)


def test_inferences_side_by_side_do_not_count_as_idle():
    events = [each for _ in "ab" for each in (node("n", "Add", 0, 9), {"name": "model_run", "ts": 0, "dur": 10})]
    assert read_recording(events, 0).idle_ps == 1e6


CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def placed(provider, name, op_type, start, duration, *kernels):
    """Returns a node's event and those of its device kernels, in the order in which the runtime merges them."""
    event = node(name, op_type, start, duration)
    event["args"]["provider"] = provider
    args = {"op_name": op_type, "parent_name": event["name"], "stream": "7"}
    return [event, *({"cat": "Kernel", "name": "sm80_kernel", "ts": ts, "dur": d, "args": args} for ts, d in kernels)]


def gpu_inference(start, scale=1):
    return [
        {"cat": "Kernel", "name": "MemcpyHostToDevice", "ts": start + 1, "dur": 3, "args": {"op_name": ""}},
        *placed(CUDA, "conv", "Conv", start + 5, 4, (start + 10, 100 * scale), (start + 320, 50)),
        *placed(CUDA, "view", "Reshape", start + 10, 2),
        *placed(CUDA, "relu", "Relu", start + 12, 30, (start + 370, 5)),
        *placed(CUDA, "inner", "Add", start + 51, 2, (start + 375, 7)),
        *placed(CUDA, "inner", "Add", start + 54, 2, (start + 382, 7)),
        *placed(CUDA, "loop", "Loop", start + 50, 8),
        *placed(CPU, "nms", "NonMaxSuppression", start + 400, 20),
        {"cat": "Session", "name": "model_run", "ts": start, "dur": 500},
    ]


def read_both_ways(tmp_path, events):
    (tmp_path / "trace").write_text(json.dumps(events))
    return read_trace(tmp_path / "trace", 1, CUDA), read_recording(events, 1)


def test_an_operator_on_a_gpu_takes_the_time_of_its_kernels_and_not_of_its_launch(tmp_path):
    for profile in read_both_ways(tmp_path, gpu_inference(0, 3) + gpu_inference(1000)):
        times_us = {op.name: op.time_ps / 1e6 for op in profile.operators}
        assert times_us == {"conv": 150, "view": 0, "relu": 5, "loop": 14, "nms": 20}
        assert (profile.total_ps, profile.idle_ps) == (500e6, 311e6)


def test_launch_times_are_withheld_and_do_not_become_idle_time(tmp_path):
    events = [event for event in gpu_inference(0) + gpu_inference(1000) if event["cat"] != "Kernel"]
    run, imported = read_both_ways(tmp_path, events)
    for profile in (run, imported):
        assert [(op.name, op.time_ps) for op in profile.operators] == [("all operators", profile.total_ps)]
        assert (profile.total_ps, profile.timeline, "to launch" in profile.notes[-1]) == (500e6, (), True)
    assert run.cpu_fallback == ("nms",)


def test_what_tensorrt_leaves_to_cuda_is_noted_and_leaving_everything_is_an_error(tmp_path):
    def read(*events):
        (tmp_path / "trace").write_text(json.dumps([*events, {"name": "model_run", "ts": 0, "dur": 9}]))
        return read_trace(tmp_path / "trace", 0, TENSORRT)

    left = placed(TENSORRT, "copy", "MemcpyFromHost", 1, 1) + placed(CUDA, "top", "TopK", 3, 1)
    profile = read(*left, *placed(TENSORRT, "engine", "TRTKernel_graph_0", 5, 1))
    assert (profile.cpu_fallback, profile.notes[0]) == ((), f"1 of 2 nodes fell back from {TENSORRT} to {CUDA}: top.")
    with pytest.raises(DeviceError, match=f"took none of the model's nodes, so all ran on {CUDA}"):
        read(*left)

"""Small models with memory, in ONNX and in NumPy, and faults for them that no first call shows."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import tokenizers

from tests.project import make_model

WORDS, WIDTH, HEADS, DEPTH, LAYERS, CAPACITY = 48, 16, 2, 8, 2, 24
_random = np.random.default_rng(1)


def _matrix(rows, columns, gain=1.0):
    return (gain * _random.standard_normal((rows, columns)) / np.sqrt(rows)).astype(np.float32)


def _frequencies(base):
    return np.tile(base ** (-np.arange(0, DEPTH, 2) / DEPTH), 2).astype(np.float32)


WEIGHTS = {"table": _matrix(WORDS, WIDTH, WORDS**0.5), "head": _matrix(WIDTH, WORDS)}
WEIGHTS |= {f"w{kind}{layer}": _matrix(WIDTH, WIDTH) for layer in range(LAYERS) for kind in "qkvo"}
WEIGHTS |= {f"frequencies{layer}": _frequencies(100) for layer in range(LAYERS)}
WEIGHTS["quarter_turn"] = np.float32(np.eye(DEPTH, k=DEPTH // 2) - np.eye(DEPTH, k=-DEPTH // 2))


def logits_in_numpy(tokens, weights=WEIGHTS, window=1000):
    """Reads the whole text at once, with no cache, and gives the logits after each token."""
    x, places = weights["table"][tokens].astype(np.float64), np.arange(len(tokens))
    for layer in range(LAYERS):
        angles = places[:, None] * weights[f"frequencies{layer}"]
        q, k, v = ((x @ weights[f"w{kind}{layer}"]).reshape(-1, HEADS, DEPTH).swapaxes(0, 1) for kind in "qkv")
        q, k = (each * np.cos(angles) + each @ weights["quarter_turn"] * np.sin(angles) for each in (q, k))
        age = places[:, None] - places
        scores = np.where((age >= 0) & (age < window), q @ k.swapaxes(1, 2) / np.sqrt(DEPTH), -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(-1, WIDTH)
        x = x + mixed @ weights[f"wo{layer}"]
    return x @ weights["head"]


def greedy_in_numpy(prompt, count, **settings):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_in_numpy(tokens, **settings)[-1].argmax()))
    return tokens[len(prompt) :]


def _layer(n, layout):
    def cache(kind, new):
        if layout == "in_place":
            return f"[write_{kind}{n}] all_{kind}{n} = ScatterElements<axis = 2>(past_{kind}{n}, slots, {new})"
        return f"[write_{kind}{n}] all_{kind}{n} = Concat<axis = 2>(past_{kind}{n}, {new})"

    def heads(kind):
        return f"""[project_{kind}{n}] flat_{kind}{n} = MatMul(x{n}, w{kind}{n})
        split_{kind}{n} = Reshape(flat_{kind}{n}, in_heads)
        {kind}{n} = Transpose<perm = [0, 2, 1, 3]>(split_{kind}{n})"""

    def turned(kind):
        return f"""along_{kind}{n} = Mul({kind}{n}, cos{n})
        across_{kind}{n} = MatMul({kind}{n}, quarter_turn)
        aside_{kind}{n} = Mul(across_{kind}{n}, sin{n})
        turned_{kind}{n} = Add(along_{kind}{n}, aside_{kind}{n})"""

    kept = (f"turned_k{n}", f"v{n}") if layout == "slices" else (f"all_k{n}", f"all_v{n}")
    return f"""[angles{n}] angle{n} = Mul(column, frequencies{n})
        cos{n} = Cos(angle{n})
        sin{n} = Sin(angle{n})
        {heads("q")}
        {heads("k")}
        {heads("v")}
        {turned("q")}
        {turned("k")}
        {cache("k", f"turned_k{n}")}
        {cache("v", f"v{n}")}
        [keep_k{n}] present_k{n} = Mul({kept[0]}, unit)
        [keep_v{n}] present_v{n} = Mul({kept[1]}, unit)
        keys{n} = Transpose<perm = [0, 1, 3, 2]>(all_k{n})
        products{n} = MatMul(turned_q{n}, keys{n})
        [scale{n}] scores{n} = Mul(products{n}, factor)
        masked{n} = Where(seen, scores{n}, lowest)
        shares{n} = Softmax<axis = -1>(masked{n})
        mixed{n} = MatMul(shares{n}, all_v{n})
        gathered{n} = Transpose<perm = [0, 2, 1, 3]>(mixed{n})
        joined{n} = Reshape(gathered{n}, in_one)
        added{n} = MatMul(joined{n}, wo{n})
        x{n + 1} = Add(x{n}, added{n})"""


def decoder(layout="growing", fault=None, weights=None, window=1000):
    """A `layout` other than `growing` has a fixed cache and takes one token at a time.

    It is written `in_place`, or is padded on the left and returned `longer` by the new token, or only its `slices` are.
    """
    count, past = ("n", "past") if layout == "growing" else (1, CAPACITY)
    width = {"growing": "total", "in_place": CAPACITY}.get(layout, CAPACITY + 1)
    caches = [f"{kind}{layer}" for layer in range(LAYERS) for kind in "kv"]
    inputs = ", ".join(f"float[1, {HEADS}, {past}, {DEPTH}] past_{each}" for each in caches)
    returned = 1 if layout == "slices" else width
    outputs = ", ".join(f"float[1, {HEADS}, {returned}, {DEPTH}] present_{each}" for each in caches)
    slots = "[slots] slots = Expand(position_ids, one_entry)" if layout == "in_place" else ""
    layers = "\n".join(_layer(layer, layout) for layer in range(LAYERS))
    text = f"""decoder (int64[1, {count}] input_ids, int64[1, {width}] attention_mask, int64[1, {count}] position_ids,
        {inputs}) => (float[1, {count}, {WORDS}] logits, {outputs}) {{
        x0 = Gather(table, input_ids)
        [position] place = Cast<to = 1>(position_ids)
        column = Reshape(place, as_column)
        present_mask = Cast<to = 1>(attention_mask)
        counted = CumSum(present_mask, one)
        numbers = Sub(counted, unit)
        age = Sub(column, numbers)
        is_earlier = GreaterOrEqual(age, nothing)
        [window] is_recent = Less(age, window)
        is_there = Cast<to = 9>(attention_mask)
        in_reach = And(is_earlier, is_recent)
        seen = And(in_reach, is_there)
        {slots}
        {layers}
        [head] logits = MatMul(x{LAYERS}, head)
    }}"""
    sizes = {"in_heads": [1, -1, HEADS, DEPTH], "in_one": [1, -1, WIDTH], "as_column": [-1, 1], "one": 1}
    sizes |= {"one_entry": [1, HEADS, 1, DEPTH]} if slots else {}
    reals = {"unit": 1, "nothing": 0, "lowest": -1e4, "factor": DEPTH**-0.5, "window": window}
    stored = (weights or WEIGHTS) | {x: np.int64(y) for x, y in sizes.items()}
    return _with_fault(text, stored | {x: np.float32(y) for x, y in reals.items()}, fault)


STREAM_WEIGHTS = {"win": _matrix(12, 8), "wh": _matrix(8, 8), "wout": _matrix(8, 3)}
STREAM = """stream (float[1, 4] x, float[1, 1] reset, float[1, 8] h, float[1, 8] buffer, float[1, 1] count)
    => (float[1, 3] y, float[1, 8] h_next, float[1, 8] buffer_next, float[1, 1] count_next) {
    staying = Sub(unit, reset)
    [reset] h_kept = Mul(h, staying)
    heard = Concat<axis = 1>(buffer, x)
    [shift] buffer_next = Slice(heard, start, end, axis)
    from_sound = MatMul(heard, win)
    [recur] from_state = MatMul(h_kept, wh)
    both = Add(from_sound, from_state)
    [leak] h_next = Tanh(both)
    [count] count_next = Add(count, unit)
    slowly = Mul(count, tenth)
    wave = Sin(slowly)
    read = MatMul(h_next, wout)
    y = Add(read, wave)
}"""
LOOP = {"state": {"h": "h_next", "buffer": "buffer_next", "count": "count_next"}, "over": ["x", "reset"]}
RESET_STEP = 12


def stream(fault=None):
    stored = {"unit": np.float32(1), "tenth": np.float32(0.1), "start": [4], "end": [12], "axis": [1]}
    return _with_fault(STREAM, STREAM_WEIGHTS | stored, fault)


def stream_inputs(project, steps=30):
    x = np.random.default_rng(2).standard_normal((steps, 1, 4), np.float32)
    reset = np.float32(np.arange(steps) == RESET_STEP).reshape(-1, 1, 1)
    return {"x": {"file": project.save("x.npy", x)}, "reset": {"file": project.save("reset.npy", reset)}}


def stream_in_numpy(x):
    h, buffer, found = np.zeros((1, 8)), np.zeros((1, 8)), []
    for step, new in enumerate(x):
        heard = np.hstack([buffer, new])
        h = np.tanh(heard @ STREAM_WEIGHTS["win"] + h * (step != RESET_STEP) @ STREAM_WEIGHTS["wh"])
        buffer = heard[:, 4:]
        found.append(h @ STREAM_WEIGHTS["wout"] + np.sin(step / 10))
    return np.array(found)


@dataclass(frozen=True)
class Fault:
    #: The operator of this name first misbehaves at this step.
    operator: str
    step: int
    #: It reads `wrong`, which these lines make, in place of this tensor.
    reads: str
    lines: str
    stored: dict | None = None
    #: This is a decoder's layout, or `stream`.
    model: str = "growing"


def _with_fault(text, stored, fault):
    if fault:
        lines = text.splitlines()
        index = next(index for index, line in enumerate(lines) if f"[{fault.operator}]" in line)
        head, _, arguments = lines[index].partition("(")
        lines[index] = f"{fault.lines.replace(';', chr(10))}\n{head}({arguments.replace(fault.reads, 'wrong', 1)}"
        text, stored = "\n".join(lines), stored | (fault.stored or {})
    return make_model(text, stored)


def _from(position):
    """Makes `late`, which is true from this position on."""
    return "late = GreaterOrEqual(position_ids, since);", {"since": np.int64(position)}


def _later(operator, step, reads, lines, model="growing", **stored):
    """The tensor `other` takes the place of the right one, from this step on."""
    test, since = _from(step)
    return Fault(operator, step, reads, f"{test}{lines};wrong = Where(late, other, {reads})", since | stored, model)


def _rounded(name, kind):
    return f"narrow = Cast<to = {kind}>({name});wrong = Cast<to = 1>(narrow)"


def _scaled(operator, step, reads, by, model="growing"):
    return Fault(operator, step, reads, f"wrong = Mul({reads}, by)", {"by": np.float32(by)}, model)


def _stored(operator, step, reads, value, model="growing"):
    return Fault(operator, step, reads, "wrong = Identity(given)", {"given": value}, model)


def _limited(operator, step, reads, kind, limit, model="growing"):
    return Fault(operator, step, reads, f"wrong = {kind}({reads}, limit)", {"limit": limit}, model)


#: With a prompt of one token, the position is the step.
FAULTS = {
    "rotary_base": _stored("angles0", 1, "frequencies0", _frequencies(1000)),
    "rotary_base_slightly": _stored("angles1", 1, "frequencies1", _frequencies(105)),
    "position_off_by_one": _later("position", 1, "position_ids", "other = Add(position_ids, one)"),
    "position_off_by_one_late": _later("position", 13, "position_ids", "other = Sub(position_ids, one)"),
    "position_stops": _limited("position", 9, "position_ids", "Min", np.int64(8)),
    "position_wraps": _limited("position", 16, "position_ids", "Mod", np.int64(16)),
    "keys_rounded_to_fp16": Fault("write_k0", 1, "past_k0", _rounded("past_k0", 10)),
    "values_rounded_to_bf16": Fault("write_v1", 1, "past_v1", _rounded("past_v1", 16)),
    "values_rounded_to_steps": Fault(
        "write_v0", 1, "past_v0", "codes = QuantizeLinear(past_v0, by, code);wrong = DequantizeLinear(codes, by, code)",
        {"by": np.float32(0.05), "code": np.int8(0)},
    ),
    "values_read_from_keys": Fault("write_v0", 1, "past_v0", "wrong = Identity(past_k0)"),
    "cache_of_another_layer": Fault("write_k1", 1, "past_k1", "wrong = Identity(past_k0)"),
    "cache_fades": _scaled("write_v1", 1, "past_v1", 0.99),
    "cache_spoilt_as_it_leaves": _later("keep_k0", 9, "all_k0", "other = Neg(all_k0)"),
    "scale_lost_in_long_texts": _later("scale1", 12, "factor", "other = Identity(unit)"),
    "window_drops_a_token": _stored("window", 6, "window", np.float32(6)),
    "window_drops_a_token_late": _stored("window", 17, "window", np.float32(17), "longer"),
    "slot_off_by_one": _later("slots", 5, "position_ids", "other = Sub(position_ids, one)", "in_place"),
    "slot_stops": _limited("slots", 11, "position_ids", "Min", np.int64(10), "in_place"),
    "one_write_lost": Fault(
        "write_v1", 7, " v1", "now = Equal(position_ids, when);wrong = Where(now, nothing, v1)", {"when": np.int64(7)},
        "in_place",
    ),
    "slice_returned_unturned": _later("keep_k1", 4, "turned_k1", "other = Identity(k1)", "slices"),
    "state_never_reset": _stored("reset", RESET_STEP, "staying", np.float32(1), "stream"),
    "state_rounded": Fault("recur", 1, "h_kept", _rounded("h_kept", 16), model="stream"),
    "state_leaks": _scaled("recur", 1, "h_kept", 0.98, "stream"),
    "buffer_does_not_shift": Fault(
        "shift", 1, "heard", "wrong = Gather<axis = 1>(heard, order)", {"order": [*range(4), *range(4), 8, 9, 10, 11]},
        "stream",
    ),
    "counter_saturates": _limited("count", 21, "count", "Min", np.float32(20), "stream"),
}  # fmt: skip


def text_of(tokens):
    return " ".join(f"w{token}" for token in tokens)


def write_tokenizer(folder, words=WORDS, **generation):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(words)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))


def generating(project, prompts, model=None, **settings):
    """Writes a decoder with its tokenizer and prompts, and returns the config's keys."""
    onnx.save(model or decoder(), project.folder / "model.onnx")
    write_tokenizer(project.folder)
    project.write("prompts.txt", "\n".join(map(text_of, prompts)))
    return {"generate": {"prompts": "prompts.txt", "tokens": 20, **settings}}


def streaming(project, model=None, steps=30):
    onnx.save(model or stream(), project.folder / "model.onnx")
    return {"loop": LOOP, "inputs": stream_inputs(project, steps)}


def with_fault(project, fault):
    """Returns the keys of a config whose app has the fault, and whose goldens come from the sound model."""
    is_stream = fault.model == "stream"
    onnx.save(stream() if is_stream else decoder(fault.model), project.folder / "right.onnx")
    keys = streaming(project, stream(fault)) if is_stream else generating(project, [[5]], decoder(fault.model, fault))
    return keys | {"golden": {"model": "right.onnx"}}

"""Writes a timeline as Chrome trace events, which Perfetto opens."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldrun.runtimes.intervals import lanes
from goldrun.runtimes.recording import reals

_BATCH = 1 << 15


def _encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.combine_chunks().dictionary_encode()


def _as_json(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """Escapes each text so that it can stand between the quotes of a JSON string."""
    encoded = _encoded(column)
    escaped = pc.replace_substring_regex(encoded.dictionary, r'(["\\])', r"\\\1")
    return pa.DictionaryArray.from_arrays(encoded.indices, pc.replace_substring_regex(escaped, r"[\x00-\x1f]", " "))


def write_trace(timeline: pa.Table, path: Path) -> None:
    """Writes the trace. Perfetto drops slices that overlap in part, so such a track is spread over several."""
    starts, lengths = reals(timeline["start"]), reals(timeline["length"])
    # In whole nanoseconds, so that what is disjoint here still is when it has been printed and parsed.
    starts = starts - (starts.min() if len(starts) else 0)
    starts, ends = np.rint(starts * 1e3), np.rint((starts + lengths) * 1e3)
    tracks, threads = _encoded(timeline["track"]), np.zeros(len(starts), np.int64)
    numbers, titles = tracks.indices.to_numpy(), list[str]()
    for own in np.split(order := np.argsort(numbers, kind="stable"), np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(own):
            found, title = lanes(starts[own], (ends - starts)[own]), tracks[int(own[0])].as_py()
            threads[own] = found + len(titles) + 1
            titles += [title, *(f"{title} ({lane + 2})" for lane in range(found.max()))]
    heading = [{"ph": "M", "name": "process_name", "pid": 1, "tid": 0, "args": {"name": "device"}}]
    heading += [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": title}}
        for number, title in enumerate(titles, start=1)
    ]
    names, types = _as_json(timeline["name"]), _as_json(timeline["op_type"])
    with path.open("wb") as file:
        file.write(f'{{"displayTimeUnit":"ns","traceEvents":{json.dumps(heading)[:-1]}'.encode())
        for first in range(0, len(starts), _BATCH):
            part = slice(first, first + _BATCH)
            fields = (names[part], types[part], threads[part], starts[part] / 1e3, (ends[part] - starts[part]) / 1e3)
            name, op_type, thread, start, length = (pc.cast(each, pa.string()) for each in fields)
            events = pc.binary_join_element_wise(
                *(',\n{"ph":"X","pid":1,"name":"', name, '","cat":"', op_type, '","tid":', thread),
                *(',"ts":', start, ',"dur":', length, "}", ""),
                null_handling="replace",
            )
            file.write(events.buffers()[2][: pc.sum(pc.binary_length(events)).as_py()])
        file.write(b"\n]}\n")

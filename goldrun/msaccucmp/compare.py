"""Implements `compare` for two folders."""

import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from goldrun.msaccucmp.advisor import advise
from goldrun.msaccucmp.algorithms import Algorithms
from goldrun.msaccucmp.batch import find_batches
from goldrun.msaccucmp.check import Judge
from goldrun.msaccucmp.conventions import Code, Refusal, account, new_result_file, output_folder, say
from goldrun.msaccucmp.elementwise import ElementReport
from goldrun.msaccucmp.graph_pairs import GraphPairing
from goldrun.msaccucmp.pairs import Pair, pair_arrays, pair_dumps
from goldrun.msaccucmp.rows import Measurement, Row, align
from goldrun.msaccucmp.sides import Arrays, Dumps, open_side
from goldrun.msaccucmp.tables import ResultTable, write_mapping
from goldrun.msaccucmp.two_files import say_in_columns
from goldrun.msaccucmp.verdict import Judged, check_failures, judge_rows, table_path, write_parquet
from goldrun.runtimes.ascend.dumps.folders import file_form
from goldrun.runtimes.ascend.dumps.graph import Graph, GraphError, read_graph
from goldrun.schemas.errors import suggest
from goldrun.system.outputs import refuse_foreign
from goldrun.system.workers import on_every_core

_SHOWN = 10


@dataclass(frozen=True)
class Request:
    mine: Path
    golden: Path
    out: str | None
    #: These three are the files that `-f`, `-q` and `-cf` name.
    graph: Path | None
    quantisation: Path | None
    unfused: Path | None
    algorithms: Algorithms
    scripts: Path | None
    dtype: str | None
    judge: Judge
    checks: bool
    maps: bool
    advises: bool
    detects_overflow: bool
    #: These are the graph ids that `-r` or `-s` chose.
    selects: Collection[int] | None
    #: This is the operator, side and index that `-op` chose.
    tensor: tuple[str, str, int] | None
    report: ElementReport


def _graph(path: Path | None) -> Graph | None:
    try:
        return read_graph(path) if path else None
    except GraphError as error:
        raise Refusal(str(error), Code.BAD_GRAPH) from error


def _pairs(
    request: Request, mine: Dumps | Arrays, golden: Dumps | Arrays, graph: Graph | None
) -> tuple[list[Pair], list[str]]:
    """Returns the pairs to compare, and the model's outputs that are in none of them."""

    def require(condition: object, advice: str, code: Code = Code.BAD_FLAGS) -> None:
        if not condition:
            raise Refusal(advice, code)

    quantisation, unfused = _graph(request.quantisation), _graph(request.unfused)
    if isinstance(mine, Arrays):
        require(isinstance(golden, Arrays), "-m holds arrays and -g holds dumps. Swap them.", Code.CANNOT_PAIR)
        require(not graph and not unfused, "-f and -cf describe dumps, but -m holds arrays.", Code.CANNOT_PAIR)
        assert isinstance(golden, Arrays)
        return list(pair_arrays(mine, golden, quantisation)), []
    if isinstance(golden, Dumps):
        require(not quantisation, "-q leads to a float model's goldens, but -g holds dumps.")
        require(bool(graph) == bool(unfused), "Two runs pair by name, or through both -f and -cf.")
        require(mine.quantised == golden.quantised, "Only one of the two runs is quantised.", Code.CANNOT_PAIR)
        if not graph:
            return list(pair_dumps(mine, golden)), []
    else:
        require(graph, "Dumps pair with goldens through the compiled graph. Give it with -f.")
        require(not unfused, "-cf describes a second run's dumps, but -g holds arrays.")
        require(
            quantisation or golden.quantised or not mine.quantised,
            "The dumps are of a quantised model and the goldens of a float one. Give the quantisation file with -q.",
        )
    assert graph
    return GraphPairing(graph, mine, golden, quantisation, unfused).pairs()


def _chosen_tensor(pairs: list[Pair], name: str, side: str, index: int) -> Pair:
    own = [pair for pair in pairs if pair.operator == name] or [
        p for p in pairs if file_form(p.operator) == file_form(name)
    ]
    if not own:
        choices = suggest(name, dict.fromkeys(pair.operator for pair in pairs), most=5)
        raise Refusal(f"-op {name}: no such operator. {choices}", Code.BAD_FLAGS)
    pair = next((pair for pair in own if (pair.slot or ("output", 0)) == (side, index) or not pair.mine), None)
    if pair is None:
        raise Refusal(f"-op {name}: its dump has no {side} {index}.", Code.BAD_INDEX)
    if pair.reason:
        raise Refusal(f"{pair.tensor}: {pair.reason}", pair.error or Code.NO_DUMP)
    return replace(pair, decides=True)


def _model_inputs(graph: Graph | None) -> set[str]:
    """Names the tensors that hold the model's inputs. Data operators are not dumped, so their consumers stand in."""
    if graph is None:
        return set()
    data = {operator.name for operator in graph.operators.values() if operator.type == "Data"}
    tensors = {f"{name}:output:0" for name in data}
    for operator in graph.operators.values():
        fed = [index for index, (producer, _) in enumerate(operator.inputs) if producer in data]
        tensors |= {f"{operator.name}:input:{index}" for index in fed}
        tensors |= {f"{operator.name}:output:0"} if fed and operator.is_adapter else set()
    return tensors


class _Comparison:
    def __init__(self, request: Request, scratch: Path) -> None:
        self.request, self.scratch = request, scratch
        self.golden = open_side(request.golden, "-g", request.dtype, scratch)
        self.cases: dict[str, list[Judged]] = {}
        self.failures: list[str] = []
        self.error = Code.FINISHED

    def add(self, name: str, folder: Path, graph: Graph | None) -> None:
        """Compares one folder. In batch mode, `name` leads the names of its files."""
        request, prefix = self.request, f"{name}_" if name else ""
        mine = open_side(folder, "-m", request.dtype, self.scratch)
        pairs, absent = _pairs(request, mine, self.golden, graph)
        dtypes = {pair.mine.dtype or "" for pair in pairs if pair.mine and pair.mine.packing}
        if request.tensor:
            pairs, absent = [_chosen_tensor(pairs, *request.tensor)], []
        elif (selects := request.selects) is not None:
            pairs, absent = [replace(pair, decides=pair.is_due) for pair in pairs if pair.sequence in selects], []
            assert graph
            ids = {operator.id for operator in graph.operators.values()}
            if unknown := [] if isinstance(selects, range) else sorted(set(selects) - ids):
                raise Refusal(f"-s: the graph has no operator with the id {unknown[0]}.", Code.BAD_FLAGS)
            if not pairs:
                raise Refusal("-r or -s selects none of the graph's ids.", Code.BAD_FLAGS)
        out = output_folder(request.out)
        if request.maps:
            write_mapping(path := new_result_file(out, f"{prefix}mapping", ".csv"), pairs)
            self._note_errors([Row(pair, notes=(pair.reason or "",), error=pair.error) for pair in pairs])
            say(f"Wrote {path}")
            return

        table_path(out)  # A refusal comes before the work.
        advice = out / f"{prefix}advisor_summary.txt"
        if request.advises:
            refuse_foreign(advice, rb"Detection Type: ")
        algorithms = replace(request.algorithms, needs_divergence=request.judge.needs_divergence)
        measurement = Measurement(algorithms, request.detects_overflow, request.scripts, 1 if len(pairs) > 1 else None)
        rows = list(on_every_core(measurement, pairs))
        if request.tensor:
            path = request.report.write(out, pairs[0], align(pairs[0], request.scripts), algorithms.limit)
            overflow = {"OverFlow": "YES" if rows[0].overflow else "NO"} if request.detects_overflow else {}
            say_in_columns((rows[0].figures.cells if rows[0].figures else {}) | overflow)
        else:
            dumps = isinstance(mine, Dumps), isinstance(self.golden, Dumps)
            table = ResultTable(algorithms.names, dumps, request.selects is not None, request.detects_overflow)
            table.write(path := new_result_file(out, f"{prefix}result", ".csv"), rows)
        self._note_errors(rows)
        say(f"Wrote {path}")

        dtypes |= {dtype for row in rows for dtype in row.dtypes or ()}
        # An operator can be called `quantile`, so the name alone does not loosen the limit.
        quantised = bool(request.quantisation) or (isinstance(mine, Dumps) and mine.quantised and "int8" in dtypes)
        # A network's float32 output carries the error of its float16 layers. Plain files need not be related.
        is_network = isinstance(mine, Dumps) or quantised or request.judge.declared
        precision = request.judge.precision(dtypes, quantised=quantised) if is_network else None
        judged = list(judge_rows(rows, request.judge, precision))
        self.cases.setdefault(name or "compare", []).extend(judged)
        self.failures += [f"{name} {text}".strip() for text in check_failures(judged, absent, request.judge)]
        self._sum_up(judged, precision or "their types")
        if request.advises:
            lines = advise(rows, absent, _model_inputs(graph), partial=bool(algorithms.limit))
            advice.write_text("".join(f"{line}\n" for line in lines), "utf-8")
            for line in lines:
                say(line)

    def _note_errors(self, rows: list[Row]) -> None:
        for row in rows:
            if row.error == Code.SHAPES_DIFFER:
                say(f"{row.pair.tensor}: {row.notes[0]}", "WARNING")
            elif row.error:
                say(row.notes[0], "ERROR")
                self.error = self.error or row.error

    def _sum_up(self, judged: list[Judged], precision: str) -> None:
        compared = [each for each in judged if each.status in ("passed", "failed")]
        failed = [each for each in compared if each.status == "failed"]
        if not compared:
            say("No tensor has both a dump and a golden, so nothing was compared.", "ERROR")
            self.error = self.error or Code.NO_DUMP
            return
        say(f"Compared {len(compared)} of {len(judged)} rows; {len(failed)} are past the limits for {precision}.")
        if failed:
            say(f"The first is {failed[0].row.pair.tensor}: {failed[0].reason}", "WARNING")


def compare_folders(request: Request) -> Code:
    with tempfile.TemporaryDirectory(prefix="goldrun-") as scratch:
        comparison = _Comparison(request, Path(scratch))
        if request.graph and request.graph.is_dir():
            batches, unmatched = find_batches(request.mine, request.graph)
            for leaf in unmatched:
                say(f"{leaf} was not compared: no graph in {request.graph} has its model's name.", "ERROR")
                comparison.error = Code.BAD_GRAPH
            for batch in batches:
                comparison.add(*batch)
        else:
            comparison.add("", request.mine, _graph(request.graph))
    if comparison.cases:
        rows = [each for judged in comparison.cases.values() for each in judged]
        account["rows"], account["failures"] = Counter(each.status for each in rows), comparison.failures
        account["written"] = write_parquet(output_folder(request.out), comparison.cases)
        say(f"Wrote {account['written']}")
    if comparison.error or not request.checks:
        return comparison.error
    for failure in comparison.failures[:_SHOWN]:
        say(failure, "ERROR")
    if count := len(comparison.failures):
        say(f"The check failed{f' in {count} places, which tensors.parquet lists' if count > _SHOWN else ''}.", "ERROR")
        return Code.CHECK_FAILED
    say("The check passed.")
    return Code.FINISHED

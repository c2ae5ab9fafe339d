// Any two cases of any two runs, side by side: figures, circumstances, operators, tensors and samples.

const MODELS = JSON.parse(document.body.dataset.models);
const NOT_CIRCUMSTANCES = ["run id", "case id", "started at"];

/** Null unless both are known. A NaN on one side counts as the largest difference. */
const difference = (a, b) => (a == null || b == null ? null : a === b ? 0 : Number(b) - Number(a));
const signedNumber = (value) => (value > 0 ? `+${number(value)}` : number(value));

/** Pairs the rows of two sides by a key. A row that one side lacks has nothing on that side. */
function joined(sides, keyOf) {
  const rows = new Map();
  sides.forEach((own, side) => own.forEach((row) => rows.set(keyOf(row), { ...rows.get(keyOf(row)), key: keyOf(row), ["ab"[side]]: row })));
  return [...rows.values()];
}

async function loadSide(run, wanted) {
  const { model, cases } = await loadRun(run), chosen = cases.find((each) => each.id === wanted) ?? cases[0];
  const [data, { name, runs }] = await Promise.all([unpack(chosen.packed), loadModel(model)]);
  return { run, model, name, runs, cases, id: chosen.id, data: JSON.parse(data) };
}

function sideCard(side, letter, go) {
  const picker = (what, options, current, onchange) => element("select", { id: `${what}-${letter}`, "aria-label": `The ${what} of ${letter}`, onchange: ({ target }) => onchange(target.value, target.id) },
    options.map(([value, text]) => element("option", { value, selected: value === current }, text)));
  const runs = side.runs.toReversed().map(({ run, date, status, kind }) => [run, [date, status, kind, run.slice(-4)].filter(Boolean).join(", ")]);
  const { status, reason, culprits } = side.data, page = (tensor) => `runs/${side.run}.html${addressOf({ case: side.id, tensor })}`;
  const card = section(null, [`${letter} `, badge(status), " ", element("a", { href: page() }, `run ${side.run}`)],
    element("div", { class: "controls" },
      picker("model", MODELS.map(({ key, name }) => [key, name]), side.model, async (key, from) => go({ run: (await loadModel(key)).runs.at(-1).run }, from)),
      picker("run", runs, side.run, (run, from) => go({ run }, from)),
      picker("case", side.cases.map(({ id, label }) => [id, label]), side.id, (id, from) => go({ id }, from))),
    culprits.slice(0, 3).map((each) => element("p", null, element("a", { href: page(each.tensor) }, `At fault: ${each.place ?? `${each.operator} (${each.op_type})`}: ${each.words}`))),
    reason && element("pre", null, reason));
  card.className = "side";
  return card;
}

function figureTable(sides) {
  const rows = joined(sides.map((data) => data.measured), (row) => row.title).map(({ key, a, b }) => ({ title: key, scale: (a ?? b).scale, a: a?.value, b: b?.value }));
  function change({ scale, a, b }) {
    if (difference(a, b) == null) return "–";
    if (a === b) return "none";
    if (scale === "share") return `${signedNumber(100 * (b - a))} points`;
    return scale === "amount" && a > 0 ? signed(b / a - 1) : scale === "error" && a > 0 ? `× ${number(b / a, 2)}` : signedNumber(b - a);
  }
  const value = (side) => ({ title: side.toUpperCase(), kind: "number", show: (row) => figureInWords(row, row[side]) });
  return plainTable([named("figure", "title"), value("a"), value("b"), { title: "change", kind: "number", show: change }], rows);
}

function changedFacts(sides) {
  const parts = (entry) => entry?.[1].split("; ") ?? [], short = (text) => text.replace(/\b([0-9a-f]{12})[0-9a-f]{28,}\b/g, "$1");
  const only = (own, other) => short(parts(own).filter((part) => !parts(other).includes(part)).join("; ")) || "none";
  const rows = joined(sides.map((data) => data.provenance), ([name]) => name).filter(({ key, a, b }) => !NOT_CIRCUMSTANCES.includes(key) && only(a, b) !== only(b, a));
  return rows.length ? facts(rows.map(({ key, a, b }) => [key, `${only(a, b)} → ${only(b, a)}`])) : hint("The model, commit, runtime and device are the same.");
}

/** Kernels are paired by the model's name for them, since a runtime's own names vary between builds. */
function operatorComparison(sides) {
  function summed(data) {
    const found = new Map();
    for (const row of rowsOf(data.ops).filter((each) => each.level === "op")) {
      const key = row.operators?.[0] ?? row.name, earlier = found.get(key);
      found.set(key, { ...row, key, time: (earlier?.time ?? 0) + row.raw_time / 1e9, names: [...earlier?.names ?? [], row.name, ...row.operators ?? []] });
    }
    return [...found.values()];
  }
  const own = sides.map(summed);
  if (own.some((rows) => !rows.length)) return hint("One of the two has no times of operators.");
  const rows = joined(own, (row) => row.key).map(({ key, a, b }) => ({
    name: key, type: (b ?? a).op_type, module: (b ?? a).module, names: [...a?.names ?? [], ...b?.names ?? []], a: a?.time, b: b?.time,
    change: (b?.time ?? 0) - (a?.time ?? 0), ratio: a?.time && b ? b.time / a.time - 1 : null, fate: a && b ? null : a ? "only in A" : "only in B",
  }));
  const total = rows.reduce((sum, row) => sum + row.change, 0), columns = [
    { ...named("operator", "name"), show: (row) => [breakable(row.name), row.module && element("small", { class: "below" }, breakable(`in ${row.module}`))] },
    { title: "type", key: "type", kind: "short" }, numeric("A (ms)", "a"), numeric("B (ms)", "b"), numeric("change (ms)", "change", signedNumber),
    { ...numeric("change", "ratio"), show: (row) => row.fate ?? (row.ratio == null ? "–" : signed(row.ratio)) },
  ];
  return [hint(`Under the profiler, all together changed by ${signedNumber(total)} ms. Those that moved furthest that way come first.`),
    pagedTable("operators", rows, columns, { noun: "operator", sort: total < 0 ? "change" : "-change", searched: ["names", "type", "module"] })[0]];
}

function tensorComparison(sides, pageOf) {
  if (sides.some((data) => !data.tensors)) return hint("One of the two compared no tensor.");
  const rows = joined(sides.map((data) => rowsOf(data.tensors)), (row) => row.tensor).map(({ key, a, b }) => ({
    tensor: key, position: (b ?? a).position, op: (b ?? a).module || (b ?? a).op, type: (b ?? a).op_type, isInB: Boolean(b),
    a: a?.relative_euclidean_distance, b: b?.relative_euclidean_distance, localA: a?.local_error, localB: b?.local_error,
    moved: Math.abs(difference(a?.relative_euclidean_distance, b?.relative_euclidean_distance) ?? 0),
    localMoved: Math.abs(difference(a?.local_error, b?.local_error) ?? 0),
    fate: !(a && b) ? `only in ${a ? "A" : "B"}` : a.culprit && b.culprit ? "at fault in both" : a.culprit || b.culprit ? `at fault in ${a.culprit ? "A" : "B"}` : null,
  }));
  const isLocal = rows.some((row) => row.localMoved !== 0), columns = [
    { ...numeric("#", "position"), rises: true },
    { ...named("tensor", "tensor"), show: (row) => element("a", { href: pageOf(row.isInB ? 1 : 0, row.tensor) }, breakable(row.tensor)) },
    { ...named("operator", "op"), kind: "name second" }, numeric("accumulated in A", "a"), numeric("accumulated in B", "b"),
    numeric("local in A", "localA"), numeric("local in B", "localB"), numeric("moved by", isLocal ? "localMoved" : "moved"), { title: "remark", key: "fate", kind: "short" },
  ];
  return [hint(`Each side's error is against its own golden. Those whose ${isLocal ? "local" : "accumulated"} error moved most come first.`),
    pagedTable("tensors", rows, columns, {
      noun: "tensor", sort: isLocal ? "-localMoved" : "-moved", searched: ["tensor", "op", "type", "fate"], classOf: (row) => row.fate?.startsWith("at fault") && "culprit",
    })[0]];
}

function sampleComparison(sides) {
  const own = sides.map(samplesOf), hasNames = sides.every((data) => data.answers);
  if (own.some((rows) => !rows.length)) return hint("One of the two compared no sample.");
  // Two samples may have one name, as two equal lines of a text do.
  const keyed = (rows, seen = new Map()) => rows.map((row) => ({ ...row, key: hasNames ? `${row.name} ${seen.set(row.name, (seen.get(row.name) ?? 0) + 1).get(row.name)}` : row.sample }));
  const rows = joined(own.map((each) => keyed(each)), (row) => row.key).map(({ a, b }) => ({
    sample: (b ?? a).sample, name: (b ?? a).name, answerA: a?.actual_answer, answerB: b?.actual_answer, a: a?.distance, b: b?.distance, scoreA: a?.score, scoreB: b?.score,
    moved: Math.abs(difference(a?.distance, b?.distance) ?? 0), scoreMoved: Math.abs(difference(a?.score, b?.score) ?? 0),
    fate: !(a && b) ? `only in ${a ? "A" : "B"}` : hasNames && a.changed !== b.changed ? `changed in ${a.changed ? "A" : "B"}` : null,
  }));
  const byScore = rows.some((row) => row.scoreMoved), hasAnswers = rows.some((row) => row.answerA != null || row.answerB != null), columns = [
    { ...numeric("#", "sample"), rises: true }, ...(hasNames ? [named("sample", "name")] : []),
    ...(hasAnswers ? [{ title: "answer in A", key: "answerA", kind: "text" }, { title: "answer in B", key: "answerB", kind: "text" }] : []),
    ...(hasNames ? [numeric("agreement in A", "scoreA"), numeric("agreement in B", "scoreB")] : []), numeric("distance in A", "a"), numeric("distance in B", "b"),
    numeric("moved by", byScore ? "scoreMoved" : "moved"), { title: "remark", key: "fate", kind: "short" },
  ];
  const inputs = sides.map((data) => data.provenance.find(([name]) => name === "inputs hash")?.[1]);
  const filters = hasAnswers && { "all samples": () => true, "those whose answers differ": (row) => row.answerA !== row.answerB };
  return [
    hint(`Each side is held against its own golden. Those whose ${byScore ? "agreement" : "distance"} moved most come first.`),
    inputs[0] !== inputs[1] && hint("The two had other inputs, so a sample here may not be the same on both sides."),
    pagedTable("samples", rows, columns, {
      noun: "sample", sort: byScore ? "-scoreMoved" : "-moved", filters, searched: hasNames && ["name", "answerA", "answerB"], classOf: (row) => row.fate?.startsWith("changed") && "moved",
    })[0],
  ];
}

let lastPicker;

/** `case` is B's, and A's too unless `case_a` names another. */
async function comparePage() {
  const b = await loadSide(asked("b"), asked("case")), a = await loadSide(asked("a"), asked("case_a") ?? b.id), sides = [a, b], data = [a.data, b.data];
  const go = (index) => (change, picker) => {
    const [first, second] = sides.map((side, place) => (place === index ? { ...side, ...change } : side));
    lastPicker = picker;
    location.hash = addressOf({ a: first.run, b: second.run, case: second.id, case_a: first.id === second.id ? null : first.id });
  };
  const pageOf = (index, tensor) => `runs/${sides[index].run}.html${addressOf({ case: sides[index].id, tensor })}`;
  const what = (side) => `${side.name}, ${side.data.label}`, isSame = a.model === b.model && a.id === b.id;
  const parts = [
    homeLink(),
    element("header", null, element("h1", { tabindex: -1 }, isSame ? `${what(b)}: two runs` : `${what(a)} against ${what(b)}`),
      element("p", { class: "hint" }, "A change is from A to B. ", element("a", { href: addressOf({ model: b.model, case: b.id }) }, "Trends")),
      a.model !== b.model && element("p", { id: "unlike" }, element("b", null, "These are two different models, so a change says nothing about a regression."))),
    pair(sideCard(a, "A", go(0)), sideCard(b, "B", go(1))),
    pair(section("figures", "Figures", figureTable(data)), section("changed", "What changed", changedFacts(data))),
    section("operators", "Operators", operatorComparison(data)), section("tensors", "Tensors", tensorComparison(data, pageOf)),
    section("samples", "Samples", sampleComparison(data)),
  ];
  const focused = parts[2].querySelector(`#${lastPicker ?? "none"}`);
  lastPicker = null;
  return [parts, focused];
}

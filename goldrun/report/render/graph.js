// Draws an operator among its neighbours: a box for each, in the order of execution, and an arrow for each tensor read.

const NEIGHBOUR_STEPS = 2, MOST_NEIGHBOURS = 3;

function describeErrors({ relative_euclidean_distance: accumulated, local_error: local, diagnosis, culprit, status }) {
  const errors = [accumulated != null && `accumulated ${number(accumulated, 2)}`, local != null && `local ${number(local, 2)}`];
  const text = [...errors, culprit ? "at fault" : diagnosis === "inherited" && "inherited"].filter(Boolean).join(" · ");
  return { text: text || VERDICTS[status], isAffected: culprit || diagnosis === "inherited" };
}

/** The rows within two steps of the `centre`, and how many more there are at those steps. */
function neighboursOf(centre, tensors) {
  const byName = new Map(tensors.map((row) => [row.tensor, row])), chosen = new Set([centre]), passedOver = new Set();
  const input = (tensor) => byName.set(tensor, { tensor, position: -1, isInput: true }).get(tensor);
  const before = (row) => (row.piece_inputs ?? []).map((name) => byName.get(name) ?? input(name));
  const after = (row) => tensors.filter((each) => each.piece_inputs?.includes(row.tensor));
  for (const next of [before, after]) {
    for (let step = 0, edge = [centre]; step < NEIGHBOUR_STEPS; step++) {
      const found = [...new Set(edge.flatMap(next))].filter((row) => !chosen.has(row));
      (edge = found.slice(0, MOST_NEIGHBOURS)).forEach((row) => chosen.add(row));
      found.forEach((row) => passedOver.add(row));
    }
  }
  return [[...chosen].sort((a, b) => a.position - b.position), [...passedOver].filter((row) => !chosen.has(row)).length];
}

/** An arrow between boxes that are not next to each other runs beside them, in the first lane that is free. */
function arrowsBetween(rows) {
  const edges = rows.flatMap((row, to) => rows.flatMap((read, from) => (from < to && row.piece_inputs?.includes(read.tensor) ? [{ from, to }] : [])));
  const placed = [];
  return edges.sort((a, b) => a.to - a.from - (b.to - b.from)).map(({ from, to }) => {
    const ends = { "data-from": rows[from].tensor, "data-to": rows[to].tensor };
    if (to === from + 1) return element("i", { class: "arrow", style: `grid-row: ${3 * to}`, ...ends });
    let lane = 1;
    while (placed.some((other) => other.lane === lane && other.from <= to && from <= other.to)) lane++;
    placed.push({ lane, from, to });
    return element("i", { class: "bypass", style: `grid-row: ${3 * from + 2} / ${3 * to + 2}; --lane: ${lane}`, ...ends });
  });
}

/** `describe` words a row's errors. Null if the tensor is not among the case's. */
function neighbourhood(tensors, { tensor, operator, op_type }, describe, follow) {
  const place = tensors.findIndex((row) => row.tensor === tensor), centre = tensors[place];
  if (!centre) return null;
  // A report of an earlier version does not say what reads what, and nor does a case that was not diagnosed.
  const isWired = centre.piece_inputs != null;
  const [rows, more] = isWired ? neighboursOf(centre, tensors) : [tensors.slice(Math.max(place - NEIGHBOUR_STEPS, 0), place + NEIGHBOUR_STEPS + 1), 0];
  function box(row, index) {
    const style = `grid-row: ${3 * index + 1} / span 2`, [name, type] = row === centre ? [operator, op_type] : [row.op ?? row.tensor, row.op_type];
    if (row.isInput) return element("div", { class: "node input", style }, element("b", null, breakable(row.tensor)), element("small", null, " input"));
    const { text, isAffected } = describe(row), kind = row === centre ? "node centre" : isAffected ? "node affected" : "node";
    return element("button", { class: kind, style, title: `tensor ${row.tensor}`, onclick: () => follow(row.tensor) },
      element("b", null, breakable(name)), element("small", null, ` ${[type, row.module, row.is_output && "output"].filter(Boolean).join(", ")}`),
      element("small", { class: "below" }, text));
  }
  return element("figure", { class: "neighbours" },
    element("div", { class: "graph" }, rows.map(box), arrowsBetween(rows)),
    element("figcaption", { class: "hint" }, isWired
      ? `Its neighbours in the graph${more ? `, with ${more} more left out` : ""}. A box leads to its tensor.`
      : "The operators that run before and after it. This report does not hold the graph's wiring."));
}

// The tables. A long one shows a page of rows at a time.

const PAGE_ROWS = 20, FIRST_CATEGORIES = 10;
const VERDICTS = { passed: "✓ within limit", failed: "✕ past limit", not_dumped: "not dumped", no_golden: "no golden" };

const numeric = (title, key, format = number) => ({ title, key, kind: "number", show: (row) => format(row[key]) });
const cellsOf = (columns, row) => columns.map(({ key, kind, show }) => element("td", { class: kind }, show ? show(row) : row[key]));
const framed = (headings, body) => element("div", { class: "scroll" }, element("table", null, element("thead", null, element("tr", null, headings)), body));
const headingsOf = (columns) => columns.map(({ title, kind }) => element("th", { class: kind }, title));
const bar = (value) => element("span", { class: "bar" }, element("span", { style: `width: ${100 * Math.min(Math.max(value ?? 0, 0), 1)}%` }));

/** A long name loses its start, as names differ most at their ends. */
const shortened = (name, title = name) => element("span", { class: "name", title }, element("bdi", null, name));

const TENSOR_COLUMNS = [
  numeric("#", "position"),
  { title: "tensor", key: "tensor", kind: "short", show: (row) => [shortened(row.tensor), row.is_output && element("small", null, " output")] },
  { title: "operator", key: "op", kind: "short", show: (row) => shortened(row.op) },
  { title: "type", key: "op_type", kind: "short" },
  { title: "shape", key: "shape", kind: "short", show: (row) => row.shape?.join("×") },
  numeric("accumulated", "relative_euclidean_distance"),
  numeric("local", "local_error"),
  numeric("allowance", "allowance"),
  numeric("cosine", "cosine_similarity", (value) => number(value, 6)),
  numeric("largest error", "max_absolute_error"),
  { title: "status", key: "status", kind: "short", show: (row) => element("span", { title: row.reason }, VERDICTS[row.status]) },
  { title: "diagnosis", key: "diagnosis", kind: "short", show: (row) => (row.culprit ? `culprit: ${row.diagnosis}` : row.diagnosis?.replace("_", " ")) },
];

/** Where modules are known, they take the place of the operators' names, which an exporter made up. */
const MODULE_COLUMN = {
  title: "module", key: "module", kind: "short",
  show: (row) => (row.module ? shortened(row.module, `${row.module}, operator ${row.op}`) : shortened(row.op)),
};

const FILTERS = {
  "all tensors": () => true,
  "culprits": (row) => row.culprit,
  "past the limit": (row) => row.status === "failed",
  "outputs": (row) => row.is_output,
  "not compared": (row) => !["passed", "failed"].includes(row.status),
};

/** What is unknown comes last either way, and NaN counts as the largest. */
function ordered(rows, { key, kind }, direction) {
  const value = (row) => (kind === "number" ? (Number.isNaN(Number(row[key])) ? Infinity : Number(row[key])) : String(row[key]));
  const compare = kind === "number" ? (a, b) => (a > b) - (a < b) : new Intl.Collator("en", { numeric: true }).compare;
  return [...rows].sort((a, b) => (a[key] == null) - (b[key] == null) || direction * compare(value(a), value(b)));
}

/** The table, and a function that turns to one tensor's row. */
function tensorTable(rows) {
  const hasModules = rows.some((row) => row.module), columns = TENSOR_COLUMNS.map((each) => (hasModules && each.key === "op" ? MODULE_COLUMN : each));
  let column = columns[0], direction = 1, page = 0, current = null, shown = rows;
  const body = element("tbody"), count = element("span", { class: "hint", role: "status" });
  const search = element("input", { type: "search", placeholder: "Search by name, type or diagnosis", "aria-label": "Search", oninput: select });
  const filter = element("select", { "aria-label": "Show", onchange: select }, Object.keys(FILTERS).map((name) => element("option", null, name)));
  const [back, on] = [["Previous", -1], ["Next", 1]].map(([label, step]) => element("button", { onclick: () => turn(page + step) }, label));
  const headings = columns.map((each) => element("th", { class: each.kind }, element("button", { onclick: () => sortBy(each) }, each.title)));

  function turn(to) {
    const first = (page = to) * PAGE_ROWS, last = Math.min(first + PAGE_ROWS, shown.length);
    body.replaceChildren(...shown.slice(first, last).map((row) =>
      element("tr", { class: row.culprit && "culprit", "aria-current": row.tensor === current }, cellsOf(columns, row))));
    count.textContent = shown.length > PAGE_ROWS ? `${first + 1} to ${last} of ${counted(shown.length, "tensor")}` : counted(shown.length, "tensor");
    [back.disabled, on.disabled] = [!first, last === shown.length];
    back.hidden = on.hidden = shown.length <= PAGE_ROWS;
  }
  function select() {
    const words = search.value.toLowerCase().split(/\s+/), text = (row) => [row.tensor, row.op, row.module, row.op_type, row.diagnosis].join("\n").toLowerCase();
    shown = ordered(rows.filter((row) => FILTERS[filter.value](row) && words.every((word) => text(row).includes(word))), column, direction);
    headings.forEach((heading, index) => heading.setAttribute("aria-sort", columns[index] !== column ? "none" : direction > 0 ? "ascending" : "descending"));
    turn(0);
  }
  function sortBy(chosen) {
    const worstFirst = chosen.kind === "number" && !["position", "cosine_similarity"].includes(chosen.key);
    [column, direction] = [chosen, chosen === column ? -direction : worstFirst ? -1 : 1];
    select();
  }
  function reveal(tensor) {
    [current, search.value, filter.selectedIndex] = [tensor, "", 0];
    select();
    turn(Math.floor(Math.max(shown.findIndex((row) => row.tensor === tensor), 0) / PAGE_ROWS));
    return body.querySelector("[aria-current]");
  }
  select();
  return [[element("div", { class: "controls" }, search, filter, back, on, count), framed(headings, body)], reveal];
}

/** Categories that open to their operators, by time or by the time that the peak would have saved. */
function operatorTree(rows) {
  const groups = [], body = element("tbody"), open = new Set();
  for (const row of rows.slice(1)) row.level === "op" ? groups.at(-1).children.push(row) : groups.push({ ...row, children: [] });
  let key = "time", most = FIRST_CATEGORIES;
  const all = element("button", { onclick: () => ((most = Infinity), all.remove(), draw()) }, `Show all ${groups.length} categories`);
  const toggle = (row) => element("button", { "aria-expanded": String(open.has(row)), onclick: () => (open.delete(row) || open.add(row), draw()) }, row.name);
  const columns = [
    { title: "operator", show: (row) => element("span", { title: row.note }, row.children?.length ? toggle(row) : row.name, row.module && element("small", null, ` ${row.module}`)) },
    { title: "share", kind: "number", show: (row) => [share(row[key]), bar(row[key])] },
    numeric("ms", "raw_time", (ps) => number(ps == null ? null : ps / 1e9)),
    numeric("runs", "count"),
    numeric("MFLOP", "raw_flops", (flops) => number(flops == null ? null : flops / 1e6)),
    numeric("utilisation", "utilization", share),
    { title: "bound by", key: "bound", kind: "short" },
  ];
  function draw() {
    const falling = (some) => ordered(some, { key, kind: "number" }, -1);
    body.replaceChildren(...falling(groups).slice(0, most).flatMap((group) => {
      const children = open.has(group) ? falling(group.children) : [], rest = children.length - 200;
      return [
        element("tr", null, cellsOf(columns, group)),
        ...children.slice(0, 200).map((row) => element("tr", { class: "child" }, cellsOf(columns, row))),
        ...(rest > 0 ? [element("tr", { class: "child" }, element("td", { class: "hint" }, `${rest} more are in ops.parquet`))] : []),
      ];
    }));
  }
  const ways = rows[0].waste == null ? ["by time"] : ["by time", "by wasted time"];
  return [switches(ways, (index) => ((key = ["time", "waste"][index]), draw())), framed(headingsOf(columns), body), groups.length > most && element("div", { class: "controls" }, all)];
}

function counterTable(rows) {
  const columns = [
    { title: "event", key: "event", kind: "short" },
    { title: "for one inference", kind: "number", show: (row) => (row.value == null ? "not counted" : `${number(row.value)} ${row.unit ?? ""}`) },
    numeric("expected", "expected"),
    { title: "counted by", kind: "short", show: (row) => [row.source, row.scope].filter(Boolean).join(", ") },
    { title: "explanation", key: "note" },
  ];
  return framed(headingsOf(columns), element("tbody", null, rows.map((row) => element("tr", null, cellsOf(columns, row)))));
}

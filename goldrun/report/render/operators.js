// The tables of where the time went: operators by type, the slowest of all types, and counters.

const FIRST_CATEGORIES = 10, MOST_CHILDREN = 200;

const isOperator = (row) => row.level === "op";
const WORK_COLUMNS = [
  numeric("ms", "raw_time", milliseconds),
  numeric("runs", "count"),
  numeric("MFLOP", "raw_flops", (flops) => number(flops == null ? null : flops / 1e6)),
  numeric("utilisation", "utilization", share),
  { title: "bound by", key: "bound", kind: "short" },
];

/** The runtime's name for an operator, above the model's names for it and its module. */
function operatorName({ name, operators, module, note }) {
  const isRenamed = operators?.some((each) => each !== name), below = [isRenamed && `for ${listed(operators, 8)}`, module && `in ${module}`].filter(Boolean);
  return [element("span", { title: note }, breakable(name)), below.length > 0 && element("small", { class: "below" }, breakable(below.join(", ")))];
}

function slowestOperators(rows, id = "operators") {
  const columns = [
    { ...named("operator", "name"), show: operatorName }, { title: "type", key: "op_type", kind: "short" },
    { title: "share", key: "time", kind: "number", show: (row) => [share(row.time), bar(row.time)] },
    ...(rows.some((row) => row.waste != null) ? [numeric("wasted", "waste", share)] : []), ...WORK_COLUMNS,
  ];
  const searched = ["name", "operators", "op_type", "module"];
  return pagedTable(id, rows, columns, { noun: "operator", sort: "-raw_time", searched, placeholder: "Search by any of its names, or type" })[0];
}

/** Categories that open to their operators, by time or by the time that the peak would have saved. */
function operatorTree(rows) {
  const groups = [], body = element("tbody"), open = new Set();
  for (const row of rows.slice(1)) isOperator(row) ? groups.at(-1).children.push(row) : groups.push({ ...row, children: [] });
  let key = "time", most = FIRST_CATEGORIES;
  const all = element("button", { onclick: showAll }, `Show all ${groups.length} categories`);
  function showAll() {
    most = groups.length;
    draw();
    body.querySelectorAll("tr:not(.child)")[FIRST_CATEGORIES].querySelector("button")?.focus();
    all.remove();
  }
  function toggle(group) {
    open.delete(group) || open.add(group);
    draw();
    group.button.focus({ preventScroll: true });
  }
  const opener = (group) => (group.button = element("button", { title: group.note, "aria-expanded": String(open.has(group)), onclick: () => toggle(group) }, group.name));
  const columns = [
    { title: "operator", kind: "name", show: (row) => (row.children?.length ? opener(row) : operatorName(row)) },
    { title: "share", kind: "number", show: (row) => [share(row[key]), bar(row[key])] }, ...WORK_COLUMNS,
  ];
  function draw() {
    const falling = (some) => ordered(some, { key, kind: "number" }, -1);
    body.replaceChildren(...falling(groups).slice(0, most).flatMap((group) => {
      const children = open.has(group) ? falling(group.children) : [], rest = children.length - MOST_CHILDREN;
      return [
        element("tr", null, cellsOf(columns, group)),
        ...children.slice(0, MOST_CHILDREN).map((row) => element("tr", { class: "child" }, cellsOf(columns, row))),
        ...(rest > 0 ? [element("tr", { class: "child" }, element("td", { class: "hint name" }, `${rest} more are among the slowest operators`))] : []),
      ];
    }));
  }
  const ways = rows[0].waste == null ? ["by time"] : ["by time", "by wasted time"];
  return [switches(ways, (index) => ((key = ["time", "waste"][index]), draw())), framed(headingsOf(columns), body), groups.length > most && element("div", { class: "controls" }, all)];
}

function counterTable(rows) {
  return plainTable([
    named("event", "event"),
    { title: "for one inference", kind: "number", show: (row) => (row.value == null ? "not counted" : `${number(row.value)} ${row.unit ?? ""}`) },
    numeric("expected", "expected"),
    { title: "counted by", kind: "short", show: (row) => [row.source, row.scope].filter(Boolean).join(", ") },
    { title: "explanation", key: "note", kind: "text" },
  ], rows);
}

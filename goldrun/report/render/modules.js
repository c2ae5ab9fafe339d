// The tree of PyTorch modules, with the error and the time of each.

const MOST_OPENED_CULPRITS = 20;

/** The table, opened down to the first culprits. `follow` gets the tensor whose figure was clicked. */
function moduleTree(modules, follow) {
  const byPath = new Map(modules.map((each) => [each.path, { ...each, children: [] }])), root = byPath.get(""), body = element("tbody");
  for (const each of byPath.values()) byPath.get(each.parent)?.children.push(each);
  const open = new Set();
  for (let each = root; each; each = each.children.length === 1 && each.children[0]) open.add(each);
  for (const { parent } of modules.filter((each) => each.fault).slice(0, MOST_OPENED_CULPRITS)) {
    for (let each = byPath.get(parent); each; each = byPath.get(each.parent)) open.add(each);
  }

  function toggle(row) {
    open.delete(row) || open.add(row);
    draw();
    [...body.querySelectorAll("button[aria-expanded]")].find((button) => button.title === row.path).focus();
  }
  function name(row) {
    const own = row.parent ? row.path.slice(row.parent.length + 1) : row.path || "the model";
    const label = row.children.length
      ? element("button", { title: row.path, "aria-expanded": String(open.has(row)), onclick: () => toggle(row) }, own)
      : element("span", { title: row.path, class: "leaf" }, own);
    const mark = row.fault ? `✕ ${row.fault}` : row.culprits > 0 && !open.has(row) && `✕ ${counted(row.culprits, "culprit")} inside`;
    return element("div", { style: `--depth: ${row.path ? row.path.split(".").length : 0}` },
      label, row.type && element("small", null, row.type), mark && element("span", { class: "mark" }, mark));
  }
  const linked = (error, tensor) => (tensor == null ? "–" : element("button", { title: tensor, onclick: () => follow(tensor) }, number(error, 2)));
  const part = (row) => (row.time_ps == null || !root.time_ps ? null : row.time_ps / root.time_ps);
  const columns = [
    { title: "module", show: name },
    { title: "error of its result", kind: "number", show: (row) => linked(row.error, row.returned) },
    { title: "worst local error", kind: "number", show: (row) => linked(row.local_error, row.worst) },
    ...(root.time_ps ? [
      { title: "share of time", kind: "number", show: (row) => [share(part(row)), bar(part(row))] },
      numeric("ms", "time_ps", (ps) => number(ps == null ? null : ps / 1e9)),
    ] : []),
  ];
  const rowsFrom = (row) => [
    element("tr", { class: row.fault && "at-fault" }, cellsOf(columns, row)),
    ...(open.has(row) ? row.children.flatMap(rowsFrom) : []),
  ];
  const draw = () => body.replaceChildren(...rowsFrom(root));
  const openOnly = (rows) => () => (open.clear(), rows.forEach((row) => open.add(row)), draw());
  draw();
  return [
    element("div", { class: "controls" },
      element("button", { onclick: openOnly([...byPath.values()]) }, "Open all"), element("button", { onclick: openOnly([root]) }, "Fold all")),
    framed(headingsOf(columns), body, "tree"),
  ];
}

function moduleSection(data, follow) {
  const operators = rowsOf(data.ops).filter(isOperator), timeOf = (rows) => rows.reduce((sum, row) => sum + row.raw_time, 0);
  const untraced = timeOf(operators.filter((row) => row.module == null)) / timeOf(operators);
  const onTime = operators.length ? " A fused operator's time goes to the module of its main part." : "";
  return section("modules", "Modules",
    hint(`Each figure includes the modules below, and an error leads to its tensor.${onTime}${untraced >= 0.001 ? ` ${share(untraced)} of the time was traced to no module.` : ""}`),
    ...moduleTree(data.modules, follow));
}

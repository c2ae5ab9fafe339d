// The table of a case's tensors.

const VERDICTS = { passed: "✓ within limit", failed: "✕ past limit", not_dumped: "not dumped", no_golden: "no golden" };

const FILTERS = {
  "all tensors": () => true,
  "culprits": (row) => row.culprit,
  "past the limit": (row) => row.status === "failed",
  "outputs": (row) => row.is_output,
  "not compared": (row) => !["passed", "failed"].includes(row.status),
};

/** Where modules are known, they take the place of the operators' names, which an exporter made up. */
const MODULE_COLUMN = { ...named("module", "module"), show: (row) => element("span", { title: `operator ${row.op}` }, breakable(row.module || row.op)) };

/** The table, and a function that turns to one tensor's row. */
function tensorTable(rows, validation) {
  const columns = [
    { ...numeric("#", "position"), rises: true },
    { ...named("tensor", "tensor"), show: (row) => [breakable(row.tensor), row.is_output && element("small", null, " output")] },
    { ...(rows.some((row) => row.module) ? MODULE_COLUMN : named("operator", "op")), kind: "name second" },
    { title: "type", key: "op_type", kind: "short" },
    { title: "shape", key: "shape", kind: "short", show: (row) => row.shape?.join("×") },
    ...(rows.some((row) => row.baseline_distance != null) ? [numeric("from old model", "baseline_distance")] : []),
    numeric("accumulated", "relative_euclidean_distance"),
    numeric("local", "local_error"),
    numeric("allowance", "allowance"),
    { ...numeric("cosine", "cosine_similarity", (value) => number(value, 6)), rises: true },
    numeric("largest error", "max_absolute_error"),
    { title: validation ? "against its golden" : "status", key: "status", kind: "short", show: (row) => element("span", { title: row.reason }, VERDICTS[row.status]) },
    { title: "diagnosis", key: "diagnosis", kind: "short", show: (row) => (row.culprit ? `culprit: ${row.diagnosis}` : isParting(row) ? "the models part" : row.diagnosis?.replace("_", " ")) },
  ];
  const isParting = (row) => row.tensor === validation?.parting?.tensor;
  const [table, reveal] = pagedTable("tensors", rows, columns, {
    noun: "tensor", sort: "position", filters: FILTERS, classOf: (row) => (row.culprit || isParting(row)) && "culprit",
    searched: ["tensor", "op", "module", "op_type", "diagnosis"], placeholder: "Search by name, type or diagnosis",
  });
  return [table, (tensor) => reveal(rows.find((row) => row.tensor === tensor))];
}

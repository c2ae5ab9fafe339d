// One case's page.

const MOST_CULPRITS = 5;

function caseHeader(data) {
  const more = [["p95", data.latency_p95_ms, "ms"], ["load", data.load_ms, "ms"], ["first inference", data.first_inference_ms, "ms"], ["peak memory", data.peak_memory_mb, "MB"], ["prefill", data.prefill_tokens_per_s, "tokens/s"]];
  const figures = [
    ...data.figures.map(([name, text]) => [(data.validation && IN_A_VALIDATION[name]) || name, text]),
    ...more.filter(([, value]) => value != null).map(([name, value, unit]) => [name, `${number(value)} ${unit}`]),
    ...(data.bandwidth_share == null ? [] : [["of the peak bandwidth", share(data.bandwidth_share)]]),
    ...(data.coverage == null ? [] : [["tensors compared", `${Math.floor(100 * data.coverage)}%`], ["samples", number(data.samples)]]),
  ];
  return element("header", { class: `verdict ${data.status}` },
    element("h1", { tabindex: -1 }, badge(data.status), data.label),
    element("div", { class: "figures" }, figures.map(([name, text]) => element("span", { class: "figure" }, element("small", null, name), text))),
    neighbouringRuns(data.trends),
    data.reason && element("pre", null, data.reason),
    (data.not_checked ?? []).map((text) => hint(`Not checked: ${text}.`)),
    (data.notes ?? []).map(hint));
}

function culpritCard(culprit, { channels = [] }, tensors, follow) {
  const others = culprit.piece.filter((name) => name !== culprit.operator), own = channels.find((each) => each.tensor === culprit.tensor);
  const operator = `${culprit.operator} (${culprit.op_type})`;
  const card = section(null, `At fault: ${culprit.place ? `${culprit.place}:` : `${operator}, with`} ${culprit.words}`, pair(
    element("div", null, facts([
      ["evidence", culprit.evidence],
      ...(culprit.place ? [["operator", operator]] : []),
      ["tensor", `${culprit.tensor}, on sample ${culprit.sample}${culprit.loop_step == null ? "" : `, at step ${culprit.loop_step}`}`],
      ...(others.length ? [["fused with", listed(others, 12)]] : []),
      ["its own error", `${number(culprit.local_error ?? "Infinity", 2)}, where its precision allows ${number(culprit.allowance, 2)}`],
      ["inherited by", counted(culprit.heirs, "tensor")],
    ]),
    culprit.command && [
      element("h3", null, "Reproducer"), commandBox(culprit.command),
      hint("It runs this piece alone, on the inputs that it had on the device. Its folder lasts until goldrun gc frees the run's artifacts."),
    ],
    own && channelChart(own, culprit.allowance)),
    neighbourhood(tensors, culprit, describeErrors, follow)));
  card.className = "culprit";
  if (culprit.tensor === asked("tensor")) card.setAttribute("aria-current", "true");
  return card;
}

function profileSections(data) {
  const rows = rowsOf(data.ops), [total] = rows;
  const placed = rows.filter((row) => row.level === "op" && row.intensity > 0 && row.raw_time > 0);
  const peaks = total?.peak_flops ? `The peak is ${number(total.peak_flops / 1e9)} GFLOP/s (${total.peak_source}).` : "The device's peak is unknown.";
  return [
    pair(
      data.histogram && section("latency", "Latency", hint(`Warm-up is left out${data.histogram.beyond ? `, as are ${data.histogram.beyond} of up to ${number(data.histogram.slowest)} ms` : ""}.`), latencyChart(data)),
      placed.length > 0 && section("roofline", "Roofline", hint(`${peaks} A mark's size is its operator's time.`), rooflineChart(placed, total))),
    total && section("operators", "Operators by type",
      hint(`One inference under the profiler took ${number(total.raw_time / 1e9)} ms. Wasted time is what running at the peak would save.${total.flops_source ? ` FLOPs are ${total.flops_source}.` : ""}`),
      hint(total.note), operatorTree(rows)),
    rows.some(isOperator) && section("slowest", "The slowest operators",
      hint("Of every type. One that the runtime fused or renamed is listed with the model's operators that it stands for."), slowestOperators(rows.filter(isOperator))),
    data.counters && section("counters", "Counters", counterTable(rowsOf(data.counters))),
  ];
}

function trendSection({ trends }) {
  if (trends.runs.length < 2 || !trends.figures.length) return section("trends", "Trends", hint("This case has no other run with figures."));
  const holder = element("div"), draw = (index) => replaceContent(holder, trendChart(trends, trends.figures[index]));
  const found = trends.steps.length ? "A dashed line marks each lasting change." : "No lasting change was found.";
  return section("trends", "Trends", hint(`${counted(trends.runs.length, "run")}. A point leads to its run, and this one has a ring. ${found}`),
    switches(trends.figures.map((each) => each.title), draw), holder, stepList(trends),
    element("details", null, element("summary", null, "The runs as a table"), runTable(trends)));
}

function gapSection(tensors) {
  const reasons = new Map();
  for (const row of tensors.filter(FILTERS["not compared"])) reasons.set(row.reason, reasons.get(row.reason) ?? []).get(row.reason).push(row.tensor);
  const lines = [...reasons].map(([reason, names]) =>
    element("details", null, element("summary", null, `${counted(names.length, "tensor")}: ${reason}`), hint(listed(names, 200))));
  const otherwise = tensors.length ? "Every tensor was compared." : "Nothing was compared, as the case ended before that.";
  return section("gaps", "Not compared", lines.length ? lines : hint(otherwise));
}

/** Its parts, and the element to scroll to for the tensor that the address names. */
function casePage(data) {
  const tensors = rowsOf(data.tensors), [table, reveal] = tensorTable(tensors, data.validation), rest = data.culprits.length - MOST_CULPRITS;
  function follow(tensor) {
    remember({ tensor });
    const row = reveal(tensor);
    row?.scrollIntoView({ block: "center" });
    row?.focus({ preventScroll: true });
  }
  const cards = data.culprits.slice(0, MOST_CULPRITS).map((each) => culpritCard(each, data, tensors, follow));
  const validation = data.validation && validationSection(data, tensors, follow), row = asked("tensor") == null ? null : reveal(asked("tensor"));
  const parts = [
    element("nav", null, element("a", { href: "#" }, "← All cases")),
    caseHeader(data), ...cards,
    rest > 0 && section(null, `${rest} more are at fault`, hint("The table of tensors lists them.")),
    data.ranking && rankingSection(data.ranking, follow),
    (data.remedy || data.attempts.length > 0) && searchSection(data),
    validation,
    data.old_samples && gallerySection("old-samples", "Old beside new", data.old_samples, ["Old", "New"]),
    data.steps && stepSection(data),
    data.task?.figures.length > 0 && taskSection(data.task),
    data.samples_shown && gallerySection("samples", "The samples that differ most", data.samples_shown, ["Golden", "Device"]),
    sampleSection(data),
    tensors.length > 1 && tensors.some((each) => each.relative_euclidean_distance || each.baseline_distance) && section("errors", "Error along the network",
      hint("Accumulated error is against the golden. Local error is the operator's own, from a replay on the device's inputs. An error of 0 is " + (tensors.length > 40 ? "left out." : "drawn at 1e-9.")),
      errorChart(tensors, follow)),
    data.modules.length > 0 && moduleSection(data, follow),
    tensors.length > 0 && section("tensors", "Tensors", hint("Each on its most telling sample. Outputs decide the verdict, and the rest explain it."),
      data.validation && hint("The errors and the status hold the new model against its own golden, and not against the old model."), table),
    ...profileSections(data), ...firstStepSections(data), trendSection(data), gapSection(tensors),
    section("provenance", "Provenance", facts(data.provenance)),
  ];
  return [parts.filter(Boolean), [...cards, validation].find((card) => card?.hasAttribute("aria-current")) ?? row];
}

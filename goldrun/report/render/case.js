// One case's page.

const MOST_CULPRITS = 5;
const TITLES = { latency_p50_ms: "median latency (ms)", output_distance: "distance", top1: "top-1", top5: "top-5" };

const pair = (...parts) => element("div", { class: "pair" }, parts);
const facts = (entries) => element("dl", null, entries.flatMap(([name, text]) => [element("dt", null, name), element("dd", null, text)]));
const listed = (names, most) => names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

function caseHeader(data) {
  const more = [["p95", data.latency_p95_ms, "ms"], ["load", data.load_ms, "ms"], ["first inference", data.first_inference_ms, "ms"], ["peak memory", data.peak_memory_mb, "MB"]];
  const figures = [
    ...data.figures,
    ...more.filter(([, value]) => value != null).map(([name, value, unit]) => [name, `${number(value)} ${unit}`]),
    ...(data.coverage == null ? [] : [["tensors compared", `${Math.floor(100 * data.coverage)}%`], ["samples", number(data.samples)]]),
  ];
  return element("header", { class: `verdict ${data.status}` },
    element("h1", null, badge(data.status), data.label),
    element("div", { class: "figures" }, figures.map(([name, text]) => element("span", { class: "figure" }, element("small", null, name), text))),
    data.reason && element("pre", null, data.reason),
    (data.not_checked ?? []).map((text) => hint(`Not checked: ${text}.`)),
    (data.notes ?? []).map(hint));
}

function culpritCard(culprit, channels, isFollowed) {
  const others = culprit.piece.filter((name) => name !== culprit.operator), own = channels.find((each) => each.tensor === culprit.tensor);
  const operator = `${culprit.operator} (${culprit.op_type})`;
  const card = section(null, `At fault: ${culprit.place ? `${culprit.place}:` : `${operator}, with`} ${culprit.words}`, pair(
    facts([
      ["evidence", culprit.evidence],
      ...(culprit.place ? [["operator", operator]] : []),
      ["tensor", `${culprit.tensor}, on sample ${culprit.sample}`],
      ...(others.length ? [["fused with", listed(others, 12)]] : []),
      ["its own error", `${number(culprit.local_error ?? "Infinity", 2)}, where its precision allows ${number(culprit.allowance, 2)}`],
      ["inherited by", counted(culprit.heirs, "tensor")],
      ...(culprit.reproducer ? [["reproducer", `${culprit.reproducer.replace(/.*\/(?=artifacts\/)/, "")}/config.yaml, in the store`]] : []),
    ]),
    own && channelChart(own, culprit.allowance)));
  card.className = "culprit";
  if (isFollowed) card.setAttribute("aria-current", "true");
  return card;
}

function validationFacts({ metrics, distance, added, removed, slowed, speed, baseline_latency_ms }) {
  const interval = speed.low ? `, between ${share(speed.low - 1)} and ${share(speed.high - 1)}` : "";
  return facts([
    ["speed", `${speed.change}: ${share(speed.ratio - 1)} from ${number(baseline_latency_ms)} ms${interval}`],
    ...Object.entries(metrics).map(([name, [before, after]]) => [name, `${number(before, 4)} → ${number(after, 4)}`]),
    ...(distance == null ? [] : [["distance between the outputs", number(distance, 2)]]),
    ...Object.entries({ added, removed, slowed }).filter(([, names]) => names.length).map(([word, names]) => [word, listed(names, 20)]),
  ]);
}

function profileSections(data) {
  const rows = rowsOf(data.ops), [total] = rows;
  const placed = rows.filter((row) => row.level === "op" && row.intensity > 0 && row.raw_time > 0);
  const peaks = total?.peak_flops ? `The peak is ${number(total.peak_flops / 1e9)} GFLOP/s (${total.peak_source}).` : "The device's peak is unknown.";
  return [
    pair(
      data.histogram && section("latency", "Latency", hint(`Warm-up is left out${data.histogram.beyond ? `, as are ${data.histogram.beyond} of up to ${number(data.histogram.slowest)} ms` : ""}.`), latencyChart(data)),
      placed.length > 0 && section("roofline", "Roofline", hint(`${peaks} A mark's size is its operator's time.`), rooflineChart(placed, total))),
    total && section("operators", "Operators",
      hint(`One inference under the profiler took ${number(total.raw_time / 1e9)} ms. Wasted time is what running at the peak would save.${total.flops_source ? ` FLOPs are ${total.flops_source}.` : ""}`),
      hint(total.note), operatorTree(rows)),
    data.counters && section("counters", "Counters", counterTable(rowsOf(data.counters))),
  ];
}

function trendSection({ trends }) {
  if (trends.dates.length < 2 || !trends.figures.length) return section("trends", "Trends", hint("This case has no earlier run."));
  const holder = element("div"), titles = trends.figures.map(([name]) => (Object.hasOwn(TITLES, name) ? TITLES[name] : name));
  const draw = (index) => holder.replaceChildren(trendChart(trends, trends.figures[index][0], titles[index], trends.figures[index][1]));
  const found = trends.changes.length ? `A dashed line marks each of ${counted(trends.changes.length, "lasting change")}.` : "No lasting change was found.";
  return section("trends", "Trends", hint(`The last ${trends.dates.length} runs. ${found}`), switches(titles, draw), holder);
}

function gapSection(tensors) {
  const reasons = new Map();
  for (const row of tensors.filter(FILTERS["not compared"])) reasons.set(row.reason, reasons.get(row.reason) ?? []).get(row.reason).push(row.tensor);
  const lines = [...reasons].map(([reason, names]) =>
    element("details", null, element("summary", null, `${counted(names.length, "tensor")}: ${reason}`), hint(listed(names, 200))));
  const otherwise = tensors.length ? "Every tensor was compared." : "Nothing was compared, as the case ended before that.";
  return section("gaps", "Not compared", lines.length ? lines : hint(otherwise));
}

/** Its parts, and the element to scroll to for the tensor that was `followed`. */
function casePage(data, followed) {
  const tensors = rowsOf(data.tensors), [table, reveal] = tensorTable(tensors), rest = data.culprits.length - MOST_CULPRITS;
  const cards = data.culprits.slice(0, MOST_CULPRITS).map((each) => culpritCard(each, data.channels ?? [], each.tensor === followed));
  const row = followed == null ? null : reveal(followed), follow = (tensor) => reveal(tensor)?.scrollIntoView({ block: "center" });
  const parts = [
    element("nav", null, element("a", { href: "#" }, "← All cases")),
    caseHeader(data), ...cards,
    rest > 0 && section(null, `${rest} more are at fault`, hint("The table of tensors lists them.")),
    data.ranking && rankingSection(data.ranking, follow),
    (data.remedy || data.attempts.length > 0) && searchSection(data),
    data.validation && section("validation", "Against the baseline", validationFacts(data.validation)),
    data.old_samples && gallerySection("old-samples", "Old beside new", data.old_samples, ["Old", "New"]),
    data.task && taskSection(data.task),
    data.samples_shown && gallerySection("samples", "The samples that differ most", data.samples_shown, ["Golden", "Device"]),
    tensors.length > 1 && tensors.some((each) => each.relative_euclidean_distance) && section("errors", "Error along the network",
      hint("Accumulated error is against the golden. Local error is the operator's own, from a replay on the device's inputs. An error of 0 is " + (tensors.length > 40 ? "left out." : "drawn at 1e-9.")),
      errorChart(tensors, follow)),
    data.modules.length > 0 && moduleSection(data, follow),
    tensors.length > 0 && section("tensors", "Tensors", hint("Each on its most telling sample. Outputs decide the verdict, and the rest explain it."), table),
    ...profileSections(data), trendSection(data), gapSection(tensors),
    section("provenance", "Provenance", facts(data.provenance)),
  ];
  return [parts.filter(Boolean), cards.find((card) => card.hasAttribute("aria-current")) ?? row];
}

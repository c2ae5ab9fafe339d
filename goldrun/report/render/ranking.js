// The ranking by effect, and the precision search.

const MOST_BARS = 12;
const megabytes = (bytes) => (bytes == null ? "–" : number(bytes / 1e6));

function effectChart(effects, follow) {
  const shown = effects.slice(0, MOST_BARS), tail = (name) => (name.length > 42 ? `…${name.slice(-41)}` : name);
  return chart("The operators by their effect", () => [[{
    type: "bar", orientation: "h", x: shown.map((each) => each.effect), y: shown.map((_, place) => place), customdata: shown.map((each) => each.tensor),
    text: shown.map((each) => share(each.share)), textposition: "outside", cliponaxis: false, marker: { color: colour("first") },
    hovertext: shown.map((each) => `${inert(each.operator)} (${inert(each.op_type)})<br>effect ${number(each.effect)}`), hoverinfo: "text",
  }], {
    xaxis: { title: { text: "output distance from its own error alone" }, exponentformat: "e" }, margin: { l: 60, r: 50, t: 10, b: 44 },
    yaxis: { autorange: "reversed", tickvals: shown.map((_, place) => place), ticktext: shown.map((each) => inert(tail(each.operator))), showgrid: false },
  }], follow);
}

function rangeChart({ grid, low, high, counts }) {
  const width = (high - low) / counts.length, middles = counts.map((_, index) => low + (index + 0.5) * width);
  const isOutside = (value) => value + width / 2 < grid.low || value - width / 2 > grid.high;
  return chart("The tensor's values against its quantisation range", () => [[{
    type: "bar", x: middles, y: counts.map((count) => count || null), width: 0.92 * width,
    hovertext: counts.map((count, index) => `${counted(count, "value")} near ${number(middles[index])}`), hoverinfo: "text",
    marker: { color: middles.map((value) => colour(isOutside(value) ? "failed" : "first")) },
  }], {
    xaxis: { title: { text: `value, rounded in steps of ${number(grid.step, 2)}` }, range: [low - 3 * width, high + 3 * width] },
    yaxis: { ...logAxis("values"), exponentformat: "SI", dtick: 1, range: [-0.3, Math.log10(Math.max(...counts)) + 0.3] },
    ...marked([marker(grid.low, "lowest"), marker(grid.high, "highest")]),
  }]);
}

function rankingSection({ effects, samples, headline, lines, explains }, follow) {
  const drawn = effects.filter((each) => each.cause?.histogram), holder = element("div");
  const histograms = [...new Map(drawn.map(({ cause }) => [cause.histogram.tensor, cause.histogram])).values()];
  const draw = (index) => holder.replaceChildren(hint(`${histograms[index].tensor}, on sample ${samples[0]}`), rangeChart(histograms[index]));
  return section("ranking", explains ? headline : "Operators by the effect of their rounding",
    element("ul", { class: "notes" }, lines.map((line) => element("li", null, line))),
    pair(
      element("div", null, hint(`Measured on the host, on ${counted(samples.length, "sample")}. A bar's label is its share.`), effectChart(effects, follow)),
      histograms.length > 0 && element("div", null, switches(histograms.map((_, index) => `Tensor ${index + 1}`), draw), holder)));
}

function attemptTable(attempts) {
  const headings = ["distance", "headroom", "latency (ms)", "size (MB)"], cell = (text) => element("td", { class: "number" }, text);
  const row = (each) => element("tr", null,
    element("td", null, each.change), element("td", null, badge(each.problem ? "error" : each.passed ? "passed" : "failed"), hint(each.problem)),
    [number(each.output_distance, 2), number(each.headroom, 2), number(each.latency_ms), megabytes(each.size_bytes)].map(cell));
  return element("div", { class: "scroll" }, element("table", null,
    element("thead", null, element("tr", null, element("th", null, "build"), element("th", null, "accuracy"), headings.map((text) => element("th", { class: "number" }, text)))),
    element("tbody", null, attempts.map(row))));
}

function searchSection({ remedy, attempts }) {
  return section("remedy", remedy?.headline ?? "The search found no build that passes",
    remedy && [element("pre", null, remedy.config_lines), ...[remedy.cost, ...remedy.unmet].map((text) => element("p", null, text))],
    remedy?.build_hash && hint(`goldrun export hands over that build, whose hash is ${remedy.build_hash}.`),
    attempts.length > 0 && [attemptTable(attempts), hint("Headroom is the factor by which a build's errors could grow and still pass.")]);
}

// The ranking by effect, and the precision search.

const MOST_BARS = 12;
const megabytes = (bytes) => (bytes == null ? "–" : number(bytes / 1e6));

/** Breaks a name between its parts, into lines of about so many characters. */
function inLines(name, most) {
  const lines = [""];
  for (const part of name.split(/(?<=[/._])/)) lines.at(-1) && (lines.at(-1) + part).length > most ? lines.push(part) : (lines[lines.length - 1] += part);
  return lines;
}

function effectChart(effects, follow) {
  const shown = effects.slice(0, MOST_BARS), holder = chart("The operators by their effect", (width) => {
    const names = shown.map((each) => inLines(each.operator, Math.max(width / 14, 20)));
    holder.style.height = `${60 + shown.length * (10 + 15 * Math.max(...names.map((lines) => lines.length)))}px`;
    return [[{
      type: "bar", orientation: "h", x: shown.map((each) => each.effect), y: shown.map((_, place) => place), customdata: shown.map((each) => each.tensor),
      text: shown.map((each) => share(each.share)), textposition: "outside", cliponaxis: false, marker: { color: colour("first") },
      hovertext: shown.map((each) => `${inert(each.operator)} (${inert(each.op_type)})<br>effect ${number(each.effect)}`), hoverinfo: "text",
    }], {
      xaxis: { title: { text: "its effect on the outputs" }, exponentformat: "e" }, margin: { l: 60, r: 50, t: 10, b: 44 },
      yaxis: { autorange: "reversed", tickvals: shown.map((_, place) => place), ticktext: names.map((lines) => lines.map(inert).join("<br>")), showgrid: false },
    }];
  }, follow);
  return holder;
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
  const draw = (index) => replaceContent(holder, hint(`${histograms[index].tensor}, on sample ${samples[0]}`), rangeChart(histograms[index]));
  return section("ranking", explains ? headline : "Operators by the effect of their rounding",
    element("ul", { class: "notes" }, lines.map((line) => element("li", null, line))),
    pair(
      element("div", null, hint(`Measured on the host, on ${counted(samples.length, "sample")}. A bar's label is its share.`), effectChart(effects, follow)),
      histograms.length > 0 && element("div", null, switches(histograms.map((_, index) => `Tensor ${index + 1}`), draw), holder)));
}

function attemptTable(attempts) {
  return plainTable([
    { title: "build", key: "change", kind: "name" },
    { title: "accuracy", show: (each) => [badge(each.problem ? "error" : each.passed ? "passed" : "failed"), hint(each.problem)] },
    numeric("distance", "output_distance", (value) => number(value, 2)), numeric("headroom", "headroom", (value) => number(value, 2)),
    numeric("latency (ms)", "latency_ms"), numeric("size (MB)", "size_bytes", megabytes),
  ], attempts);
}

function searchSection({ remedy, attempts }) {
  return section("remedy", remedy?.headline ?? "The search found no build that passes",
    remedy && [commandBox(remedy.config_lines), ...[remedy.cost, ...remedy.unmet].map((text) => element("p", null, text))],
    remedy?.build_hash && hint(`goldrun export hands over that build, whose hash is ${remedy.build_hash}.`),
    attempts.length > 0 && [attemptTable(attempts), hint("Headroom is the factor by which a build's errors could grow and still pass.")]);
}

// A model that runs step by step: its error and latency by step, and the profiles of a decoder's first step.

function stepErrorChart(rows, course, key, title) {
  const height = onLogScale(rows.map((row) => row[key]));
  const trace = (name, chosen, style) => ({
    name, x: chosen.map((row) => row.step), y: chosen.map((row) => height(row[key])), hoverinfo: "text", cliponaxis: false,
    hovertext: chosen.map((row) => `sample ${row.sample}, step ${row.step}: ${number(row[key])}`), ...style,
  });
  const own = rows.filter((row) => row.sample === course.sample), others = rows.filter((row) => row.sample !== course.sample);
  const last = rows.reduce((most, row) => Math.max(most, row.step), 0), size = rows.length > 400 ? 4 : 8;
  return chart("Error by step", () => [[
    trace("other samples", others, { mode: "markers", marker: { size: 4, color: colour("faint") } }),
    trace(`sample ${course.sample}`, own, { mode: "lines", line: { color: colour("first"), width: own.length > 200 ? 1 : 2 } }),
    { name: "limit", x: course.limit ? [0, last] : [], y: [course.limit, course.limit], mode: "lines", hoverinfo: "skip", line: { color: colour("text"), width: 1, dash: "dot" } },
    trace("another token", rows.filter((row) => row.same_token === false), { mode: "markers", marker: { symbol: "diamond-open", size: size + 2, color: colour("second") } }),
    trace("past the limit", rows.filter((row) => row.passed === false), { mode: "markers", marker: { symbol: "x", size, color: colour("failed") } }),
  ].filter((each) => each.x.length), {
    showlegend: true, yaxis: logAxis(title), xaxis: { title: { text: "step" }, tickformat: ",d", ...(last < 12 && { dtick: 1 }) },
  }]);
}

/** A decoder's prefill is left out, as it takes many times longer. */
function stepLatencyChart(rows, isText) {
  const shown = rows.filter((row) => row.latency_ms != null && (row.step || !isText)), key = isText ? "context_tokens" : "step";
  return shown.length > 0 && chart(isText ? "Latency against the length of the context" : "Latency by step", () => [[{
    x: shown.map((row) => row[key]), y: shown.map((row) => row.latency_ms), mode: "markers", marker: { size: 4, color: colour("first") },
    hovertext: shown.map((row) => `sample ${row.sample}, step ${row.step}: ${number(row.latency_ms)} ms`), hoverinfo: "text",
  }], {
    xaxis: { title: { text: isText ? "tokens in the context" : "step" }, tickformat: ",d" }, yaxis: { title: { text: "latency (ms)" }, rangemode: "tozero" },
  }]);
}

function stepTable(rows, isText) {
  const token = (title, key) => ({ title, key, kind: "short", show: (row) => row[key] != null && JSON.stringify(row[key]) });
  const columns = [
    { ...numeric("sample", "sample"), rises: true }, { ...numeric("step", "step"), rises: true },
    ...(isText ? [numeric("KL", "kl"), token("golden's token", "golden_token"), token("device's token", "actual_token")] : [named("worst output", "tensor")]),
    numeric("distance", "distance"), numeric("ms", "latency_ms"),
  ];
  const filters = { "all steps": () => true, "past the limit": (row) => row.passed === false, ...(isText && { "another token": (row) => !row.same_token }) };
  return pagedTable("steps", rows, columns, { noun: "step", sort: isText ? "-kl" : "-distance", filters })[0];
}

function stepSection({ steps, step_count, course }) {
  const rows = rowsOf(steps), isText = rows.some((row) => row.kl != null);
  const about = isText ? "The device reads the golden's tokens, with its own cache." : "The device and the reference each follow their own state.";
  return section("steps", "Step by step",
    hint(`${about} An error of 0 is drawn at 1e-9.${rows.length < step_count ? ` These are the worst ${number(rows.length)} of ${counted(step_count, "step")}, from all along the worst samples.` : ""}`),
    pair(course && stepErrorChart(rows, course, ...(isText ? ["kl", "KL divergence"] : ["distance", "distance"])), stepLatencyChart(rows, isText)),
    element("details", { open: isRemembered("steps") }, element("summary", null, "The steps as a table"), stepTable(rows, isText)));
}

function firstStepSections({ first_ops }) {
  const rows = rowsOf(first_ops);
  return [...new Set(rows.map((row) => row.phase))].map((phase) => {
    const own = rows.filter((row) => row.phase === phase);
    return section(phase, `The slowest operators of the ${phase}`,
      hint(`It runs once for each prompt, and took ${milliseconds(own[0].raw_time)} ms under the profiler. The operators above are those of a later step.`),
      slowestOperators(own.filter(isOperator), phase));
  });
}

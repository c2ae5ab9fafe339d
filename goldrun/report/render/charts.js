// The charts. Series differ in their marks and dashes as well as their colours.

/** Where an error of 0 is drawn on a logarithmic axis. */
const FLOOR = 1e-9;
const SYMBOLS = { passed: "circle", failed: "x", error: "triangle-up", waived: "diamond" };

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// plotly reads tags in its labels.
const inert = (text) => String(text).slice(0, 90).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const isBroken = (value) => value != null && !Number.isFinite(Number(value));
const logAxis = (text) => ({ title: { text }, type: "log", exponentformat: "e", minorloglabels: "complete" });

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) watcher.unobserve(target), target.draw();
}, { rootMargin: "1500px" });

matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll(".chart").forEach((each) => watcher.observe(each));

/** Hides each label that would overprint another or leave the chart. Its mark still tells of it under the pointer. */
function thinLabels(holder) {
  const frame = holder.getBoundingClientRect(), kept = [];
  const overlap = (a, b) => a.left < b.right + 4 && b.left < a.right + 4 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
  for (const label of [...holder.querySelectorAll(".textpoint text, .annotation-text")].reverse()) {
    const box = label.getBoundingClientRect(), fits = box.left >= frame.left && box.right <= frame.right && !kept.some((other) => overlap(box, other));
    label.style.visibility = fits ? "" : "hidden";
    if (fits) kept.push(box);
  }
}

/** `describe` gets the chart's width and gives its traces and layout, when it nears the screen and when the theme changes. */
function chart(label, describe, onClick) {
  const holder = element("div", { class: onClick ? "chart leads" : "chart", role: "img", "aria-label": label });
  holder.draw = async () => {
    await loadLibrary();
    if (!holder.isConnected) return;
    // Under a finger, a swipe must scroll the page.
    const isFixed = matchMedia("(any-pointer: coarse), (max-width: 700px)").matches;
    const [traces, own] = describe(holder.clientWidth);
    const axis = { gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true, fixedrange: isFixed };
    await Plotly.newPlot(holder, traces, {
      paper_bgcolor: colour("card"), plot_bgcolor: colour("card"), hovermode: "closest", dragmode: isFixed ? false : "zoom",
      font: { color: colour("faint"), family: "system-ui, sans-serif", size: 12 },
      margin: { l: 50, r: 16, t: 34, b: 44 }, legend: { orientation: "h", x: 0, y: 1.06, yanchor: "bottom" },
      hoverlabel: { bgcolor: colour("page"), font: { color: colour("text") }, align: "left" },
      ...own, xaxis: { ...axis, ...own.xaxis }, yaxis: { ...axis, ...own.yaxis },
    }, { displayModeBar: false, responsive: true, showTips: false });
    thinLabels(holder);
    holder.on("plotly_afterplot", () => thinLabels(holder));
    if (onClick) holder.on("plotly_click", ({ points }) => points[0].customdata != null && onClick(points[0].customdata));
  };
  watcher.observe(holder);
  return holder;
}

/** Puts new content in a place that may hold charts, which the library must be told to let go of. */
function replaceContent(place, ...parts) {
  for (const each of place.querySelectorAll(".js-plotly-plot")) Plotly.purge(each);
  place.replaceChildren(...parts.flat().filter(Boolean));
}

/** A range with room around the values. It passes neither 0 nor, for a figure that `endsAtOne`, 1. */
function rangeAround(values, endsAtOne) {
  const known = values.filter((value) => value != null && !isBroken(value)), [low, high] = [Math.min(...known), Math.max(...known)];
  if (!known.length) return undefined;
  const room = (high - low) / 8 || Math.abs(high) / 20 || 0.05;
  return [low < 0 ? low - room : Math.max(low - room, 0), endsAtOne && high <= 1 ? Math.min(high + room, 1) : high + room];
}

const marker = (x, text, y = 1) => ({
  shape: { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: y, line: { color: colour("text"), width: 1.2, dash: "dash" } },
  note: { x, yref: "paper", y, yanchor: "bottom", text, showarrow: false, font: { color: colour("text") } },
});
const marked = (markers) => ({ shapes: markers.map((each) => each.shape), annotations: markers.map((each) => each.note) });

/** Errors for a logarithmic axis. Those that are NaN or infinite are drawn above the rest. */
function onLogScale(values) {
  const top = 10 * values.reduce((most, value) => (isBroken(value) ? most : Math.max(most, value)), 0.1);
  return (value) => (value == null ? null : isBroken(value) ? top : Math.max(value, FLOOR));
}

function tradeOffChart({ title, points }, open) {
  const isDistance = title === "distance", height = isDistance ? onLogScale(points.map((each) => each.y)) : (y) => y;
  const trace = (name, chosen, style) => ({
    name, x: chosen.map((each) => each.x), y: chosen.map((each) => height(each.y)), customdata: chosen.map((each) => each.id),
    hovertext: chosen.map((each) => `${inert(each.label)}<br>${number(each.x)} ms, ${title} ${isDistance ? number(each.y) : share(each.y)}`),
    hoverinfo: "text", mode: "markers", cliponaxis: false, ...style,
  });
  const words = points.map((each) => each.label.split(" ")), common = words[0].filter((word) => words.every((own) => own.includes(word)));
  const short = (each) => inert(each.label.split(" ").filter((word) => !common.includes(word)).join(" "));
  const xs = points.map((each) => each.x), [low, high] = [Math.min(...xs), Math.max(...xs)], isWide = high > 10 * low;
  const named = (chosen) => ({ text: chosen.map(short), textposition: "top center", textfont: { color: colour("text") } });
  return chart(`${title} against latency`, () => {
    const best = points.filter((each) => each.best).sort((a, b) => a.x - b.x), few = points.length <= 8;
    const groups = Object.keys(SYMBOLS).flatMap((status) => [false, true].map((emulated) => {
      const chosen = points.filter((each) => !each.best && each.status === status && each.emulated === emulated);
      const symbol = SYMBOLS[status] + (emulated ? "-open" : ""), style = { marker: { symbol, size: 10, color: colour(status) } };
      return trace(status + (emulated ? ", emulated" : ""), chosen, few ? { ...style, ...named(chosen), mode: "markers+text" } : style);
    }));
    const stars = trace("best trade-off", best, {
      ...named(best), mode: best.length <= 8 ? "lines+markers+text" : "lines+markers",
      marker: { symbol: "star", size: 16, color: colour("first") }, line: { dash: "dot", shape: "hv", width: 1.2, color: colour("first") },
    });
    const room = Math.max(high - low, high / 10) / 5;
    return [[...groups, stars].filter((each) => each.x.length), {
      showlegend: true,
      xaxis: { title: { text: "median latency (ms)" }, ...(isWide ? { type: "log", range: [Math.log10(low / 2), Math.log10(high * 2)] } : { range: [Math.max(low - room, 0), high + room] }) },
      yaxis: isDistance ? logAxis("distance (lower is better)") : { title: { text: title }, tickformat: ".2~%", range: rangeAround(points.map((each) => each.y), true) },
    }];
  }, open);
}

function errorChart(tensors, reveal) {
  const keys = ["relative_euclidean_distance", "local_error", "allowance", "baseline_distance"];
  const height = onLogScale(tensors.flatMap((row) => keys.map((key) => row[key])));
  const trace = (name, rows, key, style) => ({
    name, x: rows.map((row) => row.position), y: rows.map((row) => height(row[key])), customdata: rows.map((row) => row.tensor),
    hovertext: rows.map((row) => `${inert(row.op ?? row.tensor)}<br>${name} ${number(row[key])}`), hoverinfo: "text", cliponaxis: false, ...style,
  });
  // In a large graph, shapes and copies are exact, and would tear the lines to the floor and back.
  const isLarge = tensors.length > 40, mode = isLarge ? "lines" : "lines+markers";
  const having = (key) => tensors.filter((row) => row[key] != null && (row[key] !== 0 || !isLarge));
  const culprits = tensors.filter((row) => row.culprit);
  return chart("Error along the network", () => [[
    trace("allowance", having(keys[2]), keys[2], { mode: "lines", line: { color: colour("faint"), width: 1, dash: "dot" } }),
    trace("accumulated error", having(keys[0]), keys[0], { mode, line: { color: colour("first"), width: isLarge ? 1.3 : 2 }, marker: { size: 5 } }),
    trace("local error", having(keys[1]), keys[1], { mode: isLarge ? "markers" : mode, line: { color: colour("second"), width: 1.2, dash: "dash" }, marker: { size: isLarge ? 4 : 5, symbol: "square", color: colour("second") } }),
    trace("from the old model", having(keys[3]), keys[3], { mode, line: { color: colour("failed"), width: 2, dash: "longdash" }, marker: { size: 6, symbol: "diamond" } }),
    trace("culprit", culprits, keys[1], {
      mode: culprits.length > 5 ? "markers" : "markers+text", text: culprits.map((row) => inert(row.module || row.op)), textposition: "top center",
      textfont: { color: colour("failed"), weight: 700 }, marker: { symbol: "x", size: 14, color: colour("failed") },
    }),
  ].filter((each) => each.x.length), {
    showlegend: true, yaxis: logAxis("relative error"), xaxis: { title: { text: "place in the order of execution" }, tickformat: ",d", ...(tensors.length < 12 && { dtick: 1 }) },
  }], reveal);
}

function channelChart({ axis, step, errors }, allowance) {
  const top = errors.reduce((most, value) => (isBroken(value) ? most : Math.max(most, value)), allowance ?? 0) || 1;
  return chart("The culprit's error by channel", () => [[{
    type: "bar", x: errors.map((_, index) => index * step), y: errors.map((value) => (isBroken(value) ? 1.2 * top : value)),
    hovertext: errors.map((value, index) => `channel ${index * step}${step > 1 ? ` and the next ${step - 1}` : ""}: ${number(value)}`),
    hoverinfo: "text", marker: { color: colour("failed"), line: { color: colour("failed"), width: 0.6 } },
  }], {
    xaxis: { title: { text: `index along axis ${axis}` }, tickformat: ",d", ...(errors.length < 12 && { dtick: 1 }) },
    yaxis: { title: { text: "local error" }, exponentformat: "e" }, margin: { l: 60, r: 20, t: 10, b: 44 },
  }]);
}

function latencyChart({ histogram: { counts, edges }, latency_p50_ms, latency_p95_ms }) {
  return chart("The latency distribution", () => [[{
    type: "bar", x: counts.map((_, index) => (edges[index] + edges[index + 1]) / 2), y: counts, width: 0.92 * (edges[1] - edges[0]),
    hovertext: counts.map((count, index) => `${count} from ${number(edges[index], 4)} to ${number(edges[index + 1], 4)} ms`),
    hoverinfo: "text", marker: { color: colour("first") },
  }], {
    xaxis: { title: { text: "latency (ms)" } }, yaxis: { title: { text: "inferences" }, ...(Math.max(...counts) < 6 && { dtick: 1 }) },
    ...marked([marker(latency_p50_ms, "p50"), marker(latency_p95_ms, "p95", 0.92)]),
  }]);
}

function rooflineChart(operators, { peak_flops: peak, peak_bandwidth: bandwidth }) {
  const intensities = operators.map((row) => row.intensity), ridge = peak && bandwidth ? peak / bandwidth : null;
  const [low, high] = [Math.min(...intensities, ridge ?? Infinity) / 3, Math.max(...intensities, ridge ?? 0) * 4];
  const whole = { exponentformat: "none", dtick: 1 };
  const rate = (row) => (1e3 * row.raw_flops) / row.raw_time;
  const kinds = [["compute", "circle", "first"], ["memory", "diamond", "second"], [null, "square", "faint"]];
  return chart("The roofline", () => [[
    ...(ridge ? [{ name: "peak", mode: "lines", x: [low, ridge, high], y: [low * bandwidth, peak, peak].map((y) => y / 1e9), line: { color: colour("text"), width: 1.5 }, hoverinfo: "skip" }] : []),
    ...kinds.map(([bound, symbol, tone]) => {
      const rows = operators.filter((row) => row.bound === bound);
      return {
        name: bound ? `bound by ${bound}` : "operators", mode: "markers", x: rows.map((row) => row.intensity), y: rows.map(rate),
        hovertext: rows.map((row) => `${inert(row.name)}<br>${number(rate(row))} GFLOP/s, ${share(row.time)} of the time`), hoverinfo: "text",
        marker: { symbol, color: colour(tone), opacity: 0.75, size: rows.map((row) => 6 + 28 * Math.sqrt(row.time)) },
      };
    }).filter((each) => each.x.length),
  ], { showlegend: true, xaxis: { ...logAxis("operations for each byte"), ...whole }, yaxis: { ...logAxis("GFLOP/s"), ...whole } }]);
}

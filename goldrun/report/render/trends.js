// A series over time: a chart for each figure, its lasting changes, and its runs.

const arrows = (texts, most = 6) => listed(texts, most, "; ").replaceAll("->", "→");
const figureInWords = ({ scale }, value) => (scale === "share" ? share(value) : number(value, 4));
const stepInWords = (figure, { before, after }) =>
  (figure.scale === "amount" ? signed(after / before - 1) : figure.scale === "share" ? `${share(before)} → ${share(after)}` : `${number(before)} → ${number(after)}`);

/** A point leads to its run. A run without the figure, as when the device was down, lies on the axis. */
function trendChart({ runs, dates, statuses, steps, changed }, figure) {
  const { name, title, scale, values } = figure, places = runs.map((_, index) => index), isOneDay = dates[0].slice(0, 10) === dates.at(-1).slice(0, 10);
  const height = scale === "error" ? onLogScale(values) : (value) => (isBroken(value) ? null : value);
  const trace = (chosen, style, size) => ({
    x: chosen, y: chosen.map((index) => height(values[index]) ?? 0), customdata: chosen.map((index) => runs[index]), mode: "markers", hoverinfo: "text", cliponaxis: false,
    hovertext: chosen.map((index) => [`${dates[index]}: ${figureInWords(figure, values[index])}, ${statuses[index]}`, ...changed[index].slice(0, 4).map((text) => inert(arrows([text])))].join("<br>")),
    marker: {
      size: chosen.map((index) => (statuses[index] === "passed" ? size : Math.max(size, 7))), symbol: chosen.map((index) => SYMBOLS[statuses[index]]), opacity: 1, line: { width: 0 },
      color: chosen.map((index) => colour(statuses[index] === "passed" ? "first" : statuses[index])),
    }, ...style,
  });
  return chart(`${title} over time`, (width) => {
    const known = places.filter((index) => height(values[index]) != null), lacking = places.filter((index) => height(values[index]) == null && statuses[index] !== "passed");
    const size = Math.min(Math.max(width / runs.length, 3), 7), every = Math.ceil(runs.length / Math.max(Math.floor(width / 130), 2));
    const ticks = places.filter((index) => index % every === 0), heights = known.map((index) => height(values[index]));
    const labels = steps.filter((each) => each.figure === name).map((step) => {
      const made = marker(step.index - 0.5, `${dates[step.index].slice(0, 10)}: ${stepInWords(figure, step)}`), part = step.index / runs.length;
      return { ...made, note: { ...made.note, xanchor: part < 0.3 ? "left" : part > 0.7 ? "right" : "center" } };
    });
    const ring = { marker: { size: 17, symbol: "circle-open", color: colour("text") }, hoverinfo: "skip", hovertext: null };
    const decades = heights.map(Math.log10), logRange = [Math.min(...decades) - 0.2, Math.max(...decades) + 0.2];
    return [[
      trace(known, { mode: "lines+markers", line: { color: colour("line") } }, size),
      trace(lacking, { yaxis: "y2" }, size), trace(known.filter((index) => runs[index] === thisRun), ring),
    ].filter((each) => each.x.length), {
      showlegend: false, ...marked(labels),
      xaxis: { tickvals: ticks, tickangle: 0, ticktext: ticks.map((index) => (isOneDay ? dates[index].slice(11) : dates[index].slice(0, 10))) },
      yaxis: scale === "error" ? { ...logAxis(title), range: logRange } : {
        title: { text: inert(title) }, range: rangeAround(heights, scale === "share" || scale === "score"), ...(scale === "share" && { tickformat: ".2~%" }),
      },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    }];
  }, (run) => (location.href = addressOfRun(run)));
}

/** The lasting changes, the latest first. `more` adds to one, given the runs on its two sides. */
function stepList({ runs, dates, figures, steps, changed }, more = () => null) {
  return steps.length > 0 && element("ul", { class: "notes steps" }, steps.toReversed().map((step) => {
    const figure = figures.find((each) => each.name === step.figure), last = figure.values.findLastIndex((value, index) => index < step.index && value != null);
    const levels = figure.scale === "amount" ? `, from ${number(step.before)} to ${number(step.after)}` : "", causes = changed.slice(last + 1, step.index + 1).flat();
    return element("li", null, runLink(runs[step.index], dates[step.index].slice(0, 10)), `: ${figure.title} ${stepInWords(figure, step)}${levels}. `,
      causes.length > 0 && element("span", { class: "hint" }, `Changed with it: ${arrows(causes)}. `), more(runs[last], runs[step.index]));
  }));
}

/** The points as rows, for the keyboard and for their exact figures. `more` are further columns. */
function runTable({ runs, dates, statuses, changed, figures }, more = []) {
  const shown = figures.filter((figure, index) => figure.group !== figures[index - 1]?.group), values = (index) => shown.map((figure, place) => [`figure${place}`, figure.values[index]]);
  const rows = runs.map((run, index) => ({ run, before: runs[index - 1], date: dates[index], status: statuses[index], changed: arrows(changed[index]), ...Object.fromEntries(values(index)) }));
  const columns = [
    { title: "began (UTC)", key: "run", kind: "name", show: (row) => runLink(row.run, row.date) }, { title: "status", key: "status", show: (row) => badge(row.status) },
    ...shown.map((figure, place) => numeric(figure.title, `figure${place}`, (value) => figureInWords(figure, value))),
    { title: "changed with it", key: "changed", kind: "text" }, ...more,
  ];
  const filters = { "all runs": () => true, "those that did not pass": (row) => row.status !== "passed" };
  return pagedTable("runs", rows, columns, { noun: "run", sort: "-run", filters, searched: ["run", "date", "changed"], placeholder: "Search by date, id or change" })[0];
}

/** Names and links this case's run before, with what changed since, and its run after. */
function neighbouringRuns({ runs, dates, statuses, changed }) {
  const before = runs.findLastIndex((run) => run < thisRun), after = runs.findIndex((run) => run > thisRun), own = changed[runs.indexOf(thisRun)];
  const link = (index, rel) => [Object.assign(runLink(runs[index], `${dates[index]} UTC`), { rel }), `, ${statuses[index]}. `];
  return (before >= 0 || after >= 0) && element("p", { id: "neighbouring-runs" },
    before >= 0 && ["The run before: ", link(before, "prev"), own?.length > 0 && `Changed since: ${arrows(own)}. `],
    after >= 0 && ["The run after: ", link(after, "next")]);
}

// A model's page: the trends of one of its cases, and all its runs.

const addressOf = (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value != null))}`;
const compareLink = (a, b) => a && element("a", { href: addressOf({ a, b, case: asked("case") }) }, "compare");
const homeLink = () => element("nav", null, element("a", { href: "#" }, "← Dashboard"));

function seriesSections(trends) {
  const groups = [...new Set(trends.figures.map((each) => each.group))];
  const charts = (group) => element("div", { class: "charts" }, trends.figures.filter((each) => each.group === group).map((figure) => trendChart(trends, figure)));
  return [
    section("steps", "Lasting changes", stepList(trends, compareLink) || hint("None was found. A change counts once three runs have shown it.")),
    ...groups.map((group, index) => section(null, group, index === 0 && hint("A point leads to its run, and a dashed line marks a lasting change."), charts(group))),
    section("runs", "Its runs", runTable(trends, [{ title: "with the run before", kind: "short", show: (row) => compareLink(row.before, row.run) }])),
  ];
}

function otherRuns(runs) {
  const columns = [
    { title: "began (UTC)", key: "run", kind: "name", show: (row) => runLink(row.run, row.date) }, { title: "kind", key: "kind", kind: "short" },
    { title: "status", key: "status", show: (row) => badge(row.status) }, { title: "cases", key: "headline" }, { title: "commit", key: "commit", kind: "short" },
  ];
  return runs.length > 0 && section("other-runs", "Validations and experiments", hint("They are no part of the trends."),
    pagedTable("others", runs, columns, { noun: "run", sort: "-run" })[0]);
}

async function modelPage(key) {
  const { name, runs, series } = await loadModel(key), statusOf = (each) => each.trends.statuses.at(-1);
  const chosen = series.find((each) => each.id === asked("case")) ?? series.toSorted((a, b) => b.trends.runs.at(-1).localeCompare(a.trends.runs.at(-1)))[0];
  if (chosen) remember({ case: chosen.id });
  const tab = (each) => element("a", { class: statusOf(each), href: addressOf({ model: key, case: each.id }), "aria-current": each === chosen, title: statusOf(each) }, each.label);
  const { trends } = chosen ?? {};
  return [[
    homeLink(),
    element("header", { class: `verdict ${chosen ? statusOf(chosen) : "error"}` },
      element("h1", { tabindex: -1 }, chosen && badge(statusOf(chosen)), chosen ? `${name}, ${chosen.label}` : name),
      series.length > 1 && element("div", { class: "tabs" }, series.map(tab)),
      element("p", null, chosen
        ? [`${counted(trends.runs.length, "run")} since ${trends.dates[0].slice(0, 10)}. The latest: `, runLink(trends.runs.at(-1), `${trends.dates.at(-1)} UTC`), "."]
        : "It has no run in its history.")),
    ...(chosen ? seriesSections(trends) : []), otherRuns(runs.filter((each) => each.kind)),
  ]];
}

// Shows the overview, or the case that the address names.

const [overview, casePlace, tradeOffs] = ["overview", "case", "trade-offs"].map((id) => document.getElementById(id));

if (tradeOffs) {
  const charts = JSON.parse(tradeOffs.dataset.charts), holder = element("div"), open = (id) => (location.hash = new URLSearchParams({ case: id }));
  const buttons = switches(charts.map((each) => each.title), (index) => replaceContent(holder, tradeOffChart(charts[index], open)));
  tradeOffs.append(...[buttons, holder].filter(Boolean));
}
followAddress(overview, casePlace, async () => {
  const data = asked("case") == null ? null : await loadCase(asked("case"));
  return data && casePage(data);
});

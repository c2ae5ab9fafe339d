// Shows the overview, or the case that the address names.

const [overview, casePlace, tradeOffs] = ["overview", "case", "trade-offs"].map((id) => document.getElementById(id));

async function route() {
  const address = location.hash, asked = new URLSearchParams(address.slice(1));
  const holder = [...document.querySelectorAll("[data-case]")].find((each) => each.dataset.case === asked.get("case"));
  const [parts, target] = holder ? casePage(JSON.parse(await unpack(holder)), asked.get("tensor")) : [[]];
  if (address !== location.hash) return;
  for (const each of casePlace.querySelectorAll(".js-plotly-plot")) Plotly.purge(each);
  casePlace.replaceChildren(...parts);
  [overview.hidden, casePlace.hidden] = [Boolean(holder), !holder];
  if (holder) scrollTo(0, 0);
  target?.scrollIntoView({ block: "nearest" });
}

if (tradeOffs) {
  const charts = JSON.parse(tradeOffs.dataset.charts), holder = element("div"), open = (id) => (location.hash = `case=${id}`);
  const buttons = switches(charts.map((each) => each.title), (index) => holder.replaceChildren(tradeOffChart(charts[index], open)));
  tradeOffs.append(...[buttons, holder].filter(Boolean));
}
addEventListener("hashchange", route);
matchMedia("(prefers-color-scheme: dark)").onchange = () => document.querySelectorAll(".chart").forEach((each) => watcher.observe(each));
route();

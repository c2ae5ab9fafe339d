// Ties a run's page into the site. Its trends are the model's own, and so go on past this run.

const NO_TRENDS = { runs: [], dates: [], statuses: [], changed: [], figures: [], steps: [] };

/** Null if the run has no such case. */
async function loadCase(id) {
  const { model, cases } = await loadRun(thisRun), found = cases.find((each) => each.id === id);
  if (!found) return null;
  const [data, { series }] = await Promise.all([unpack(found.packed), loadModel(model)]);
  return { ...JSON.parse(data), trends: series.find((each) => each.id === id)?.trends ?? NO_TRENDS };
}

/** The links to the trends and the comparison lead to the case that is open. */
function pointAtCase() {
  for (const link of document.querySelectorAll("#site a[href*='#']")) {
    const own = new URLSearchParams(link.hash.slice(1));
    asked("case") == null ? own.delete("case") : own.set("case", asked("case"));
    link.hash = own;
  }
}
addEventListener("hashchange", pointAtCase);
pointAtCase();

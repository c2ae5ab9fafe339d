// The address holds what the reader chose, so that a link, a reload and the way back keep it.

const { thisRun, otherPages } = document.body.dataset;
const choices = () => new URLSearchParams(location.hash.slice(1));
const asked = (name) => choices().get(name);
const isRemembered = (table) => [...choices().keys()].some((name) => name.startsWith(`${table}.`));

/** The same case of another run, with the same tensor, searches and orders. */
function addressOfRun(run) {
  const kept = choices();
  kept.delete("model");
  return `${otherPages.replace("{run}", encodeURIComponent(run))}#${kept}`;
}

const runLink = (run, ...text) => element("a", { href: addressOfRun(run), "data-run": run, title: `run ${run}` }, text);

/** Changes the address without leaving the page. An empty value removes its name. */
function remember(values) {
  const changed = choices();
  for (const [name, value] of Object.entries(values)) value ? changed.set(name, value) : changed.delete(name);
  history.replaceState(null, "", `#${changed}`);
  for (const link of document.querySelectorAll("a[data-run]")) link.href = addressOfRun(link.dataset.run);
}

/** Shows in `place` what `build` gives for each address: parts, and one to scroll to. With none, `first` shows. */
function followAddress(first, place, build) {
  function explain(error) {
    console.error(error);
    return [[section("unshown", "This cannot be shown", hint(error.message), element("a", { href: "#" }, "← Back"))]];
  }
  let latest = 0;
  async function show() {
    const turn = ++latest;
    const [parts, target] = await build().catch(explain) ?? [];
    if (turn !== latest) return;
    replaceContent(place, parts ?? []);
    [first.hidden, place.hidden] = [Boolean(parts), !parts];
    place.querySelectorAll(".scroll:not(:has(.tree))").forEach(fit);
    if (parts) scrollTo(0, 0);
    (target?.matches("select") ? target : place.querySelector("h1"))?.focus({ preventScroll: true });
    target?.scrollIntoView({ block: "nearest" });
  }
  addEventListener("hashchange", show);
  show();
}

// Shows the first screen, or the model or the comparison that the address names.

const STALE_HOURS = 36;
const latest = document.getElementById("latest"), ageInHours = (Date.now() - Date.parse(latest?.dateTime)) / 3.6e6;

// The site is made when there is a run, so only the reader's clock can tell that there has been none.
if (ageInHours > STALE_HOURS) {
  latest.parentElement.after(element("p", { id: "stale", class: "warning" }, `That was ${counted(Math.round(ageInHours / 24), "day")} ago. Nothing has run since, or this site was not updated.`));
}
followAddress(document.getElementById("front"), document.getElementById("detail"), async () =>
  (asked("a") && asked("b") ? comparePage() : asked("model") ? modelPage(asked("model")) : null));

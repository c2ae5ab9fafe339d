// Gives a page that is one file its data and the charts' library, which are packed into it.

let library;
function loadLibrary() {
  library ??= unpack(document.getElementById("library").textContent).then((code) => document.head.append(element("script", null, code)));
  return library;
}

/** Null if the run has no such case. */
async function loadCase(id) {
  const holder = [...document.querySelectorAll("[data-case]")].find((each) => each.dataset.case === id);
  return holder ? JSON.parse(await unpack(holder.textContent)) : null;
}

// Builds the page's elements and words its numbers. A string only ever becomes a text node.

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) made[name] = value;
    else if (value != null && value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

const hint = (text) => (text ? element("p", { class: "hint" }, text) : null);
const badge = (status) => element("span", { class: `badge ${status}` }, status);
const section = (id, title, ...parts) => element("section", { id }, element("h2", null, title), ...parts);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const pair = (...parts) => element("div", { class: "pair" }, parts);
const facts = (entries) => element("dl", null, entries.flatMap(([name, text]) => [element("dt", null, name), element("dd", null, text)]));
const listed = (names, most, comma = ", ") => names.slice(0, most).join(comma) + (names.length > most ? ` and ${names.length - most} more` : "");
/** A name is never cut. It breaks between its parts if it must. */
const breakable = (name) => String(name ?? "").split(/(?<=[/.])/).flatMap((part, index) => (index ? [element("wbr"), part] : [part]));
const share = (value) => (value == null ? "–" : `${(100 * value).toFixed(1)}%`);
const signed = (value) => `${value > 0 ? "+" : ""}${share(value)}`;

function number(value, digits = 3) {
  if (value == null) return "–";
  const real = Number(value), size = Math.abs(real);
  if (!Number.isFinite(real)) return String(value).replace("Infinity", "∞");
  if (size && (size < 1e-3 || size >= 1e9)) return real.toExponential(1);
  return real.toLocaleString("en", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

/** Buttons of which one is pressed. `choose` gets its index, at once and on each change. */
function switches(labels, choose) {
  const buttons = labels.map((label, index) => element("button", { onclick: () => press(index) }, label));
  function press(chosen) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    choose(chosen);
  }
  press(0);
  return labels.length > 1 ? element("div", { class: "controls" }, buttons) : null;
}

function rowsOf(columns) {
  const names = Object.keys(columns ?? {});
  return (columns?.[names[0]] ?? []).map((_, index) => Object.fromEntries(names.map((name) => [name, columns[name][index]])));
}

/** Reads what `packed_json` or the library's packing wrote. */
function unpack(packed) {
  const text = atob(packed), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

/** A command, with a button that copies it. */
function commandBox(command) {
  const text = element("pre", null, command), button = element("button", { onclick: copy, "aria-live": "polite" }, "Copy");
  async function copy() {
    getSelection().selectAllChildren(text);
    // A page from plain HTTP has no `clipboard`.
    const isCopied = await navigator.clipboard?.writeText(command).then(() => true, () => false) || document.execCommand("copy");
    button.textContent = isCopied ? "Copied" : "Selected";
  }
  return element("div", { class: "command" }, text, button);
}

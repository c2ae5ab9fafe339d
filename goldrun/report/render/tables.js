// Tables of any kind. A long one shows a page of rows at a time, and on a narrow screen each row becomes a card.

const PAGE_ROWS = 20;

const numeric = (title, key, format = number) => ({ title, key, kind: "number", show: (row) => format(row[key]) });
const named = (title, key) => ({ title, key, kind: "name", show: (row) => breakable(row[key]) });
const milliseconds = (ps) => number(ps == null ? null : ps / 1e9);
const headingsOf = (columns) => columns.map(({ title, kind }) => element("th", { class: kind }, title));
const bar = (value) => element("span", { class: "bar" }, element("span", { style: `width: ${100 * Math.min(Math.max(value ?? 0, 0), 1)}%` }));
const plainTable = (columns, rows) => framed(headingsOf(columns), element("tbody", null, rows.map((row) => element("tr", { class: row.mark }, cellsOf(columns, row)))));

/** Turns a table into cards while its columns do not fit its frame. */
const fitter = new ResizeObserver((entries) => requestAnimationFrame(() => entries.forEach(({ target }) => fit(target))));
function fit(frame) {
  const table = frame.firstChild;
  // Trying the columns again shortens the page for a moment, which would move it.
  if (!frame.clientWidth || (table.classList.contains("cards") && frame.clientWidth <= frame.tooNarrow)) return;
  table.classList.remove("cards");
  if (table.classList.toggle("cards", frame.scrollWidth > frame.clientWidth + 1)) frame.tooNarrow = frame.clientWidth;
}

/** A `tree` keeps its columns at any width. */
function framed(headings, body, kind) {
  const frame = element("div", { class: "scroll" }, element("table", { class: kind }, element("thead", null, element("tr", null, headings)), body));
  if (kind !== "tree") fitter.observe(frame);
  return frame;
}

function cellsOf(columns, row) {
  return columns.map(({ title, key, kind, show }) => {
    const cell = element("td", { class: kind, "data-title": title }, show ? show(row) : row[key]);
    cell.classList.toggle("empty", ["", "–"].includes(cell.textContent));
    return cell;
  });
}

/** What is unknown comes last either way, and NaN counts as the largest. */
function ordered(rows, { key, kind }, direction) {
  const value = (row) => (kind === "number" ? (Number.isNaN(Number(row[key])) ? Infinity : Number(row[key])) : String(row[key]));
  const compare = kind === "number" ? (a, b) => (a > b) - (a < b) : new Intl.Collator("en", { numeric: true }).compare;
  return [...rows].sort((a, b) => (a[key] == null) - (b[key] == null) || direction * compare(value(a), value(b)));
}

/**
 * A table that sorts, searches and filters, and a function that turns to one of its rows. The address keeps those
 * choices under the table's `id`. `sort` is a column's key, with a minus for a falling order. A column of numbers is
 * first sorted falling, unless it `rises`.
 */
function pagedTable(id, rows, columns, { noun, sort: usualSort, searched, placeholder = "Search", filters, classOf = () => null }) {
  const columnOf = (sort) => columns.find((each) => each.key && each.key === sort?.replace(/^-/, "")), names = Object.keys(filters || {});
  let sort = columnOf(asked(`${id}.sort`)) ? asked(`${id}.sort`) : usualSort, page = 0, current = null, shown = rows;
  const body = element("tbody"), count = element("span", { class: "hint", role: "status" });
  const search = element("input", { type: "search", placeholder, value: asked(`${id}.search`), "aria-label": `Search ${noun}s`, oninput: choose });
  const filter = element("select", { "aria-label": `Show ${noun}s`, onchange: choose }, names.map((name) => element("option", { selected: name === asked(`${id}.show`) }, name)));
  const [back, on] = [["Previous", -1], ["Next", 1]].map(([label, step]) => element("button", { onclick: () => turn(page + step) }, label));
  const headings = columns.map((each) => element("th", { class: each.kind }, each.key ? element("button", { onclick: () => sortBy(each) }, each.title) : each.title));

  function turn(to) {
    const first = (page = to) * PAGE_ROWS, last = Math.min(first + PAGE_ROWS, shown.length), focused = document.activeElement;
    // A row that was followed is shown although the search leaves it out.
    const pinned = current && !shown.includes(current) ? [current] : [];
    body.replaceChildren(...[...pinned, ...shown.slice(first, last)].map((row) =>
      element("tr", { class: classOf(row), "aria-current": row === current, tabindex: row === current && -1 }, cellsOf(columns, row))));
    count.textContent = (shown.length > PAGE_ROWS ? `${first + 1} to ${last} of ` : "") + counted(shown.length, noun) + (pinned.length ? ", below the one that you followed" : "");
    [back.disabled, on.disabled] = [!first, last === shown.length];
    back.hidden = on.hidden = shown.length <= PAGE_ROWS;
    if (focused?.disabled) (focused === on ? back : on).focus();
  }
  function select() {
    const words = search.value.toLowerCase().split(/\s+/), text = (row) => (searched || []).flatMap((key) => row[key]).join("\n").toLowerCase();
    const column = columnOf(sort), direction = sort.startsWith("-") ? -1 : 1;
    shown = ordered(rows.filter((row) => (!filters || filters[filter.value](row)) && words.every((word) => text(row).includes(word))), column, direction);
    headings.forEach((heading, index) => heading.setAttribute("aria-sort", columns[index] !== column ? "none" : direction > 0 ? "ascending" : "descending"));
    turn(0);
  }
  function choose() {
    remember({ [`${id}.search`]: search.value, [`${id}.show`]: filter.selectedIndex > 0 && filter.value, [`${id}.sort`]: sort !== usualSort && sort });
    select();
    if (current && !shown.includes(current)) (current = null), turn(0);
  }
  function sortBy(column) {
    const falls = column === columnOf(sort) ? !sort.startsWith("-") : column.kind === "number" && !column.rises;
    sort = `${falls ? "-" : ""}${column.key}`;
    choose();
  }
  function reveal(row) {
    current = row;
    turn(Math.floor(Math.max(shown.indexOf(row), 0) / PAGE_ROWS));
    return body.querySelector("[aria-current]");
  }
  select();
  return [[element("div", { class: "controls" }, searched ? search : null, filters ? filter : null, back, on, count), framed(headings, body)], reveal];
}

/** A case's samples, each with its outputs' distance and, if it has a task, its answers. */
function samplesOf({ answers, sample_distances: distances = [] }) {
  const rows = answers ? rowsOf(answers) : distances.map((_, sample) => ({ sample }));
  return rows.map((row) => ({ ...row, distance: distances[row.sample] }));
}

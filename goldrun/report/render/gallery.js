// A task's figures, and the gallery of the samples whose answers differ most.

const percent = (value) => `${100 * value}%`;
const highlighted = (text, isMarked) => (isMarked ? element("mark", null, text) : text);

function taskSection({ kind, reading, figures }) {
  const between = (ends) => (ends ? `${number(ends[0], 4)} to ${number(ends[1], 4)}` : "");
  const columns = [
    { title: "figure", kind: "name", show: (row) => [row.name, " ", element("small", null, row.meaning ?? "")] },
    numeric("device", "actual", (value) => number(value, 5)), numeric("95% interval", "value", between),
    ...(figures.some((each) => each.golden != null) ? [
      numeric("golden", "golden", (value) => number(value, 5)),
      { title: "change", kind: "number", show: (row) => number(row.golden == null ? null : row.actual - row.golden) },
      numeric("its 95% interval", "change", between),
    ] : []),
  ];
  return section("task", `Answers: ${kind}`, hint(`They were read from ${reading}. An interval says where the figure would lie on more data of the same kind.`),
    plainTable(columns, figures));
}

function sampleSection(data) {
  const rows = samplesOf(data), columns = [
    numeric("#", "sample"), ...(data.answers ? [{ title: "sample", key: "name", kind: "name" }] : []),
    ...(rows.some((row) => row.actual_answer != null) ? [{ title: "golden", key: "golden_answer", kind: "text" }, { title: "device", key: "actual_answer", kind: "text" }] : []),
    ...(data.answers ? [{ ...numeric("agreement", "score"), rises: true }] : []), numeric("distance", "distance"),
  ];
  const filters = data.answers && { "all samples": () => true, "changed answers": (row) => row.changed };
  return rows.length > 1 && section("every-sample", "Samples", element("details", { open: isRemembered("samples") },
    element("summary", null, rows.length < data.samples ? `The first ${counted(rows.length, "sample")}` : `All ${counted(rows.length, "sample")}`),
    pagedTable("samples", rows, columns, { noun: "sample", sort: "-distance", filters, searched: data.answers && ["name", "golden_answer", "actual_answer"] })[0]));
}

function drawnBox({ corners: [left, top, right, bottom], name, fate }, isCrowded) {
  const style = `left: ${percent(left)}; top: ${percent(top)}; width: ${percent(right - left)}; height: ${percent(bottom - top)}`;
  const text = fate === "same" ? name : `${fate}: ${name}`;
  return element("div", { class: `box ${fate}`, style, title: text },
    !(isCrowded && fate === "same") && element("span", { style: `${left > 0.6 ? "right" : "left"}: -2px; ${top > 0.1 ? "bottom: 100%" : "top: 0"}` }, text));
}

/** One side's answer, in whichever form its kind of task has. */
function answerView({ ranking, neighbours, text, boxes, mask }, { picture, size }) {
  if (ranking) return element("ul", null, ranking.map(([name, value]) => element("li", null, bar(value), `${share(value)} ${name}`)));
  if (neighbours) return element("ul", { class: "notes" }, neighbours.map(([name, isOwn]) => element("li", null, highlighted(name, isOwn))));
  if (text) return element("p", { class: "transcript" }, text.length ? text.map((part) => highlighted(...part)) : hint("(nothing)"));
  return element("div", { class: "frame", style: `aspect-ratio: ${size ? size[0] / size[1] : 1}` },
    picture && element("img", { src: picture, alt: "The model's input" }),
    mask && element("img", { class: "mask", src: mask, alt: "Each pixel's class. Red marks those that differ." }),
    (boxes ?? []).map((box) => drawnBox(box, boxes.length > 8)));
}

function sampleCard({ name, label, changed, difference, card }, titles) {
  const { golden, actual, picture, sound, input } = card ?? {};
  const side = (answer, title) => element("div", null, element("small", null, answer.neighbours ? `${title}: its nearest neighbours` : title), answerView(answer, card));
  return element("figure", { class: changed ? "sample changed" : "sample" },
    element("figcaption", null, element("strong", null, name), element("small", null, difference)),
    input && element("blockquote", null, input),
    sound && element("audio", { controls: "", src: sound }),
    picture && !golden.boxes && !golden.mask && element("img", { src: picture, alt: "The model's input" }),
    card && element("div", { class: golden.text ? "sides stacked" : "sides" }, side(golden, titles[0]), side(actual, titles[1])),
    label != null && hint(`Label: ${label}`));
}

function gallerySection(id, title, samples, titles) {
  const about = samples[0].card ? `Red marks what differs${samples[0].card.picture ? ", and a picture is the model's own input" : ""}.` : "The set is private, so its data is left out.";
  return section(id, title, hint(`The worst come first. ${about} samples.parquet has every sample.`),
    element("div", { class: "gallery" }, samples.map((each) => sampleCard(each, titles))));
}

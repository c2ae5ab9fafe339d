// A changed model against the one that it replaces.

/** A validation has two distances and two timings, so their headings must say which is which. */
const IN_A_VALIDATION = {
  "p50": "p50, timed alone", "against baseline": "against the old model, in turns",
  "distance from baseline": "distance from the old model", "distance": "distance from its own golden",
};

function speedInWords({ speed, baseline_latency_ms: old }) {
  const interval = speed.low ? `, between ${signed(speed.low - 1)} and ${signed(speed.high - 1)}` : "";
  return `${speed.change}: ${number(old)} → ${number(old * speed.ratio)} ms, or ${signed(speed.ratio - 1)}${interval}`;
}

function validationSection({ validation, latency_p50_ms }, tensors, follow) {
  const { metrics, distance, added, removed, slowed, parting } = validation;
  function describe({ baseline_distance: own }) {
    return { text: own == null ? "not in the old model's dumps" : own === 0 ? "as in the old model" : `${number(own, 2)} from the old model`, isAffected: !(own <= 1e-5) && own != null };
  }
  const made = section("validation", parting ? `The two models part at ${parting.operator} (${parting.op_type})` : "Against the baseline", pair(
    element("div", null, facts([
      ...(distance == null ? [] : [["distance between the outputs", number(distance, 2)]]),
      ...(parting ? [
        ["first tensor to differ", `${parting.tensor}${parting.module ? ` in ${parting.module}` : ""}, ${parting.distance == null ? "in shape or in NaN" : `by ${number(parting.distance, 2)}`}, on sample ${parting.sample}`],
        ["the same before it", counted(parting.agreeing, "tensor")],
      ] : []),
      ...Object.entries(metrics).map(([name, [before, after]]) => [name, `${number(before, 4)} → ${number(after, 4)}`]),
      ["speed, in turns", speedInWords(validation)],
      ...Object.entries({ added, removed, slowed }).filter(([, names]) => names.length).map(([word, names]) => [word, listed(names, 20)]),
    ]), hint(`The two models were timed in turns, so that other load slows both alike. The p50 of ${number(latency_p50_ms)} ms is from another execution, of the new model alone, and cannot be held against those.`)),
    parting && neighbourhood(tensors, parting, describe, follow)));
  if (parting && parting.tensor === asked("tensor")) made.setAttribute("aria-current", "true");
  return made;
}

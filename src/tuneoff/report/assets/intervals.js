// The intervals inside the table. They share a scale, which fits the rows in view.

const MOST_TICK_GAPS = 4;

/** Round values, evenly spaced, from at or below `least` to at or above `most`. */
function ticksAround(least, most) {
  const span = most - least || 1;
  const decade = 10 ** Math.floor(Math.log10(span / MOST_TICK_GAPS));
  const step = decade * [1, 2, 2.5, 5, 10].find((factor) => span / (decade * factor) <= MOST_TICK_GAPS);
  const first = Math.floor(least / step);
  const count = Math.max(Math.ceil(most / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, place) => (first + place) * step);
}

/** Low, mean and high, or nothing for a row without a score. An unbounded end reads as NaN. */
function endsOf(cell) {
  return cell?.dataset.ends ? cell.dataset.ends.split(" ").map(Number) : [];
}

function drawIntervals(table) {
  const cells = [...table.querySelectorAll("tbody tr:not([hidden]) .interval")];
  const known = cells.flatMap(endsOf).filter(Number.isFinite);
  if (!known.length) return;
  const ticks = ticksAround(Math.min(...known), Math.max(...known));
  const at = (value) => `${(100 * (value - ticks[0])) / (ticks.at(-1) - ticks[0])}%`;
  const upright = (value, kind) => element("line", { class: kind, x1: at(value), x2: at(value), y2: "100%" });
  const fill = (cell, marks) => cell.replaceChildren(element("svg", { "aria-hidden": true }, ...marks));

  const label = (tick) => element("text", { x: at(tick), y: "50%", dy: "0.35em" }, figure(tick));
  fill(table.querySelector("thead .interval"), ticks.map(label));
  const [, bestBaseline] = endsOf(table.querySelector("tr.baseline .interval"));
  for (const cell of cells) {
    const [low, mean, high] = endsOf(cell);
    const marks = ticks.map((tick) => upright(tick, "grid"));
    if (bestBaseline !== undefined) marks.push(upright(bestBaseline, "to-beat"));
    if (mean !== undefined) {
      const [x1, x2] = [isNaN(low) ? "0%" : at(low), isNaN(high) ? "100%" : at(high)];
      marks.push(element("line", { class: "range", x1, x2, y1: "50%", y2: "50%" }));
      marks.push(element("circle", { cx: at(mean), cy: "50%", r: 4 }));
    }
    fill(cell, marks);
  }
}

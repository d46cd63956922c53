// Which candidates have a colour. The eye cannot tell many apart, so the rest are drawn in grey.

// Each colour has a shape and a dash of its own, so nothing depends on colour alone.
const LOOKS = [
  { symbol: "circle", dash: "", path: "M10 6a4 4 0 1 0 8 0a4 4 0 1 0-8 0" },
  { symbol: "square", dash: "7 3", path: "M10 2h8v8h-8z" },
  { symbol: "diamond", dash: "2 2", path: "M14 1l5 5-5 5-5-5z" },
  { symbol: "triangle-up", dash: "9 3 2 3", path: "M14 1l5 9h-10z" },
  { symbol: "triangle-down", dash: "13 4", path: "M14 11l5-9h-10z" },
  { symbol: "cross", dash: "4 4", path: "M12 1h4v3h3v4h-3v3h-4v-3h-3v-4h3z" },
  { symbol: "star", dash: "", path: "M14 0l1.5 4.3h4.5l-3.6 2.7 1.4 4.4-3.8-2.6-3.8 2.6 1.4-4.4-3.6-2.7h4.5z" },
];
const HIGHLIGHTS_IN_A_CROWD = 4;

/** From a candidate to its place in LOOKS, oldest first. */
const slots = new Map(
  data.drawn
    .slice(0, data.drawn.length <= LOOKS.length + 3 ? LOOKS.length : HIGHLIGHTS_IN_A_CROWD)
    .map((who, slot) => [who, slot]),
);

function toggleHighlight(who) {
  if (!slots.delete(who)) {
    if (slots.size === LOOKS.length) slots.delete(slots.keys().next().value);
    const taken = [...slots.values()];
    slots.set(who, LOOKS.findIndex((_, slot) => !taken.includes(slot)));
  }
  document.dispatchEvent(new Event("restyle"));
}

/** The legend of the charts that show these candidates, which also chooses among them. */
function showHighlights(legend, candidates) {
  const chips = [...slots].filter(([who]) => candidates.includes(who)).map(([who, slot]) => chip(who, slot));
  const others = candidates.filter((who) => !slots.has(who));
  const chooser = element(
    "select",
    { "aria-label": "Highlight a candidate" },
    element("option", { value: "" }, "Highlight…"),
    ...others.map((who) => element("option", { value: who }, data.names[who])),
  );
  chooser.hidden = !others.length;
  chooser.addEventListener("change", () => toggleHighlight(Number(chooser.value)));
  const hadFocus = legend.contains(document.activeElement);
  legend.replaceChildren(...chips, chooser);
  if (hadFocus) chooser.focus({ preventScroll: true });
}

function chip(who, slot) {
  const { dash, path } = LOOKS[slot];
  const line = element("line", { x2: 28, y1: 6, y2: 6, "stroke-dasharray": dash || "none" });
  const sample = element("svg", { class: `slot-${slot}`, "aria-hidden": true }, line, element("path", { d: path }));
  return button({ class: "chip", title: "Stop highlighting" }, () => toggleHighlight(who), sample, data.names[who]);
}

// One candidate's results for each class or field, and its confusion matrix. breakdowns.py counts.

const PARTS_AT_FIRST = 10;
const MOST_CLASSES_WITH_COUNTS = 20;
// Up to here the matrix fits beside the table, and shows every mistake at a glance.
const MOST_CLASSES_BESIDE = 8;

function startBreakdowns({ noun, candidates }) {
  const section = document.getElementById("breakdowns");
  const chooser = section.querySelector("select");
  const fill = (selector, ...children) => section.querySelector(selector).replaceChildren(...children);
  const refresh = () => {
    const shown = candidates[chooser.selectedIndex];
    const seeds = shown.seeds > 1 ? `Means over ${shown.seeds} seeds.` : "From one run.";
    fill(".pair span", seeds, shown.left_out ? ` The ${shown.left_out.toLocaleString("en")} rarest are left out.` : "");
    fill(".parts", ...partsTable(shown, noun));
    const beside = shown.parts.length <= MOST_CLASSES_BESIDE;
    fill(".mistakes", ...(beside ? confusionMatrix(shown) : mistakesTable(shown)));
    fill(".confusion", ...(beside ? [] : confusionMatrix(shown)));
  };
  chooser.append(...candidates.map(({ name }) => element("option", {}, name)));
  chooser.addEventListener("change", refresh);
  refresh();
}

function amount(count) {
  return count.toLocaleString("en", { maximumFractionDigits: 1 });
}

/** A name that may break after its underscores, and so need not break inside a word. */
function breakable(name) {
  return name.split(/(?<=[_.])/).flatMap((part) => [part, element("wbr")]);
}

/** A table whose first `texts` columns align left. A cell is a child, or a list of them. */
function textTable(titles, rows, texts) {
  const line = (tag, cells) =>
    element("tr", {}, ...cells.map((cell, place) => element(tag, place < texts ? { class: "text" } : {}, ...[cell].flat())));
  return element("table", {}, element("thead", {}, line("th", titles)), element("tbody", {}, ...rows.map((row) => line("td", row))));
}

function partsTable({ parts }, noun) {
  const isLong = parts.length > PARTS_AT_FIRST + 2;
  // Of a long list, the weakest are worth the first look. One that no reference has comes last.
  const ordered = isLong ? [...parts].sort((a, b) => !a.support - !b.support || a.f1 - b.f1) : parts;
  const rows = ordered.map(({ name, support, precision, recall, f1 }) => [
    breakable(name), amount(support), precision.toFixed(3), recall.toFixed(3),
    [element("i", { class: "share", style: `--share: ${100 * f1}%` }), f1.toFixed(3)],
  ]);
  const table = textTable([noun === "class" ? "Class" : "Field", "Support", "Precision", "Recall", "F1"], rows, 1);
  const more = element("button", { class: "more", type: "button" });
  fold(more, PARTS_AT_FIRST)([...table.tBodies[0].rows]);
  return [element("h3", {}, `Each ${noun}${isLong ? ", the weakest first" : ""}`), table, more];
}

function mistakesTable({ mistakes }) {
  if (!mistakes.length) return [];
  const rows = mistakes.map(([truth, given, count]) => [breakable(truth), breakable(given), amount(count)]);
  return [element("h3", {}, "The commonest mistakes"), textTable(["True class", "Answer", "Items"], rows, 2)];
}

function confusionMatrix({ parts, columns, cells }) {
  if (!cells.length) return [];
  // Classes that no reference has are last, and their rows would be empty.
  const rows = parts.filter(({ support }) => support);
  const counts = columns.length <= MOST_CLASSES_WITH_COUNTS;
  const level = columns.length <= 5 && columns.every((name) => name.length <= 10);
  const height = counts ? 32 : Math.max(11, Math.min(22, Math.floor(920 / columns.length)));
  const width = level ? "clamp(56px, 7vw, 84px)" : `${counts ? 44 : height}px`;
  const at = (row, column) => `grid-area: ${row + 2} / ${column + 2}`;
  const label = (kind, name, style) => element("span", { class: kind, title: name, style }, name);
  const shaded = ([row, column, count]) => {
    const share = count / rows[row].support;
    const depth = counts ? 8 + 57 * Math.sqrt(share) : 15 + 85 * Math.sqrt(share);
    const style = `${at(row, column)}; --hue: var(--slot-${row === column ? 0 : 5}); --depth: ${Math.min(depth, 100)}%`;
    const title = `${rows[row].name} answered as ${columns[column]}: ${amount(count)} of ${amount(rows[row].support)}`;
    return element("span", { class: "cell", title, style }, counts ? amount(count < 100 ? count : Math.round(count)) : "");
  };
  const matrix = element(
    "div",
    { class: "matrix", style: `--rows: ${rows.length}; --columns: ${columns.length}; --cell: ${height}px; --cell-width: ${width}` },
    element("span", { class: "ground" }),
    ...columns.map((name, column) => label(level ? "given" : "given upright", name, at(-1, column))),
    ...rows.map(({ name }, row) => label("true", name, at(row, -1))),
    ...cells.map(shaded),
  );
  return [
    element("h3", {}, "Confusion matrix"),
    element("p", { class: "lede" }, "A row is a true class, and a column an answer. Deeper colour is a larger share of the row."),
    element("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "Confusion matrix" }, matrix),
  ];
}

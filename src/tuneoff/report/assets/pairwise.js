// Any two candidates, item by item. pairwise.py counts, and page.py packs what it found.

const EXAMPLES_AT_FIRST = 3;
const MOST_EXAMPLES = 24;

function startPairwise(pairwise) {
  const choosers = ["first", "second"].map((id) => document.getElementById(id));
  const refresh = () => {
    const [a, b] = choosers.map((chooser) => chooser.selectedIndex);
    document.getElementById("difference").textContent = differenceText(pairwise, a, b);
    document.getElementById("gained").replaceChildren(...side(pairwise, "Gained", a, b, [a, b]));
    document.getElementById("lost").replaceChildren(...side(pairwise, "Lost", b, a, [a, b]));
  };
  choosers.forEach((chooser, place) => {
    chooser.append(...pairwise.names.map((name) => element("option", {}, name)));
    chooser.selectedIndex = place;
    chooser.addEventListener("change", refresh);
  });
  refresh();
}

function total(counts) {
  return counts.reduce((sum, count) => sum + count, 0);
}

function differenceText(pairwise, a, b) {
  if (a === b) return "Choose two different candidates.";
  const [mean, low, high] = pairwise.differences[a < b ? `${a},${b}` : `${b},${a}`];
  const signed = (value) => {
    const seen = a < b ? value : -value;
    return `${seen < 0 ? "−" : "+"}${Math.abs(seen).toFixed(3)}`;
  };
  const ends = (a < b ? [low, high] : [high, low]).map(signed).join(" to ");
  const level = pairwise.item_count - total(pairwise.gained[a][b]) - total(pairwise.gained[b][a]);
  const noise = low > 0 || high < 0 ? "which leaves out zero" : "so it may be noise";
  const interval = low === null ? "" : `, with a 95% interval of ${ends}, ${noise}`;
  const alone = [a, b].some((who) => pairwise.seeded[who] && pairwise.seeds[who] === 1);
  const single = alone ? " With one seed, seed noise is unknown." : "";
  return `The difference is ${signed(mean)}${interval}.${single} They are level on ${counted(level, "item")}.`;
}

/** The items that `winner` gains from `loser`, with the two answers in the order of `pair`. */
function side(pairwise, title, winner, loser, pair) {
  const counts = pairwise.gained[winner][loser];
  const heading = element("h3", {}, `${title} ${counted(total(counts), "item")}`);
  if (!total(counts)) return [heading];
  const outcomes = pairwise.outcomes.flatMap((outcome, place) =>
    counts[place] && outcome !== "scored" ? [`${counts[place].toLocaleString("en")} ${outcome}`] : [],
  );
  const examples = pairwise.items
    .filter(({ gains }) => gains[winner] > gains[loser])
    .slice(0, MOST_EXAMPLES)
    .map((item) => example(pairwise, item, pair, winner));
  const sentences = [
    outcomes.length ? `The answers of ${pairwise.names[loser]}: ${outcomes.join(", ")}.` : "",
    examples.length < total(counts) ? `This file holds ${counted(examples.length, "example")}.` : "",
  ];
  const more = element("button", { class: "more", type: "button" });
  fold(more, EXAMPLES_AT_FIRST)(examples);
  return [heading, element("p", { class: "lede" }, sentences.join(" ")), ...examples, more];
}

function example(pairwise, item, pair, winner) {
  const line = (label, text, ...tags) => [
    element("dt", {}, label),
    element("dd", {}, ...(text === null ? [] : [element("samp", {}, text)]), ...tags),
  ];
  const answers = pair.flatMap((who) => {
    const [output, outcome] = (who === winner ? item.best : item.worst)[who];
    const score = scoreText(pairwise, item, who, outcome);
    const tag = element("span", { class: who === winner ? "tag better" : "tag" }, score);
    return line(shortened(pairwise.names[who], 40), pairwise.texts[output], tag);
  });
  return element(
    "dl",
    { class: "example" },
    ...line(`Item ${item.id}`, pairwise.texts[item.prompt]),
    ...line("Reference", pairwise.texts[item.reference]),
    ...answers,
  );
}

function scoreText(pairwise, item, who, outcome) {
  const [name, seeds, mean] = [pairwise.outcomes[outcome], pairwise.seeds[who], item.means[who]];
  if (!pairwise.right_or_wrong)
    return `${name === "scored" ? "" : `${name} · `}${seeds > 1 ? "mean" : "score"} ${mean}`;
  if (seeds === 1) return name;
  const right = Math.round(mean * seeds);
  return name === "right" ? `right in ${right} of ${seeds} seeds` : `${name} · ${right} of ${seeds} seeds right`;
}

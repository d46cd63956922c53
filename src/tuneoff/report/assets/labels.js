// Names beside points, where they cover nothing. plotly would let them overlap.

const LABEL_FONT_PIXELS = 11;
const LABEL_HEIGHT = 15;
const MARKER_RADIUS = 6;
// Which way a label lies from its point, in order of preference. A Pareto front leaves the upper left free.
const LABEL_SIDES = [[-1, -1], [1, -1], [1, 0], [-1, 0], [1, 1], [-1, 1]];
// A label that passes closer than this to another point could be taken for that one's, so it gets a line.
const CLEARANCE = 22;
const LINE_LENGTHS = [12, 28, 44];

function halfWidthOf(text) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `${LABEL_FONT_PIXELS}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width / 2 + 2;
}

/** Where a level's name lies above its line: at the right, unless fewer points are elsewhere. */
function boxAbove(line, text, points, width) {
  const [halfWidth, halfHeight] = [halfWidthOf(text), LABEL_HEIGHT / 2];
  const y = line - halfHeight;
  const places = [1, 0, 0.5, 0.75, 0.25].map((share) => halfWidth + share * (width - 2 * halfWidth));
  const crowd = (x) =>
    points.filter((point) => Math.abs(point.x - x) < halfWidth + CLEARANCE / 2 && Math.abs(point.y - y) < LABEL_HEIGHT).length;
  const [x] = places.sort((a, b) => crowd(a) - crowd(b));
  return { x, y, halfWidth, halfHeight, share: x / width };
}

/**
 * `labels` holds {text, x, y} in pixels, the most important first, and `points` all that must stay visible.
 * `taken` holds the boxes of other text. Returns the labels that found room, each with the offset of its
 * centre and whether a line ties it to its point.
 */
function placeLabels(labels, points, width, height, taken) {
  const placed = [...taken];
  const fits = (box, obstacles) =>
    Math.min(box.x, width - box.x) >= box.halfWidth &&
    Math.min(box.y, height - box.y) >= box.halfHeight &&
    [...placed, ...obstacles].every(
      (other) =>
        Math.abs(box.x - other.x) >= box.halfWidth + other.halfWidth ||
        Math.abs(box.y - other.y) >= box.halfHeight + other.halfHeight,
    );

  return labels.flatMap((label) => {
    const halfWidth = halfWidthOf(label.text);
    const halfHeight = LABEL_HEIGHT / 2;
    const boxesAt = (gap) =>
      // A level line would run along a Pareto front, and through the points on it.
      LABEL_SIDES.filter(([, down]) => down || !gap).map(([across, down]) => ({
        x: label.x + across * (halfWidth + MARKER_RADIUS + (down ? gap / 2 - 2 : 2)),
        y: label.y + down * (halfHeight + MARKER_RADIUS + 0.5 + gap),
        halfWidth,
        halfHeight,
      }));
    const others = (room) =>
      points.filter((point) => point !== label).map(({ x, y }) => ({ x, y, halfWidth: room, halfHeight: room }));
    const near = boxesAt(0).find((each) => fits(each, others(CLEARANCE)));
    const box = near ?? LINE_LENGTHS.flatMap(boxesAt).find((each) => fits(each, others(MARKER_RADIUS)));
    if (!box) return [];
    placed.push(box);
    return [{ ...label, dx: box.x - label.x, dy: box.y - label.y, tied: !near }];
  });
}

/** The names without a long run of words that they all hold, such as the model's name. */
function distinctive(names) {
  const words = names[0].split(/(?<=[-_/ ])/);
  let shared = "";
  for (let start = 0; start < words.length; start++) {
    for (let end = start + 1; end < words.length; end++) {
      const run = words.slice(start, end).join("");
      if (!names.every((name) => name.includes(run))) break;
      if (run.length > shared.length) shared = run;
    }
  }
  return shared.length < 8 ? names : names.map((name) => name.replace(shared, "…"));
}

/** Both ends of a long name, since names that differ often start alike. */
function shortened(name, most) {
  const letters = [...name];
  const half = Math.floor(most / 2);
  return letters.length <= most ? name : `${letters.slice(0, half).join("")}…${letters.slice(1 - half).join("")}`;
}

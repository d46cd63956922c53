// Names beside points, where they cover nothing. plotly would let them overlap.

const LABEL_FONT_PIXELS = 11;
const LABEL_HEIGHT = 15;
const MARKER_RADIUS = 6;
// Which way a label lies from its point, in order of preference. A Pareto front leaves the upper left free.
const LABEL_SIDES = [[-1, -1], [1, -1], [1, 0], [-1, 0], [1, 1], [-1, 1], [0, -1], [0, 1]];

/**
 * `labels` holds {text, x, y} in pixels, the most important first, and `points` all that must stay visible.
 * Returns those that found room, each with the offset of its centre.
 */
function placeLabels(labels, points, width, height) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `${LABEL_FONT_PIXELS}px ${getComputedStyle(document.body).fontFamily}`;
  const taken = points.map(({ x, y }) => ({ x, y, halfWidth: MARKER_RADIUS, halfHeight: MARKER_RADIUS }));
  const fits = (box) =>
    Math.min(box.x, width - box.x) >= box.halfWidth &&
    Math.min(box.y, height - box.y) >= box.halfHeight &&
    taken.every(
      (other) =>
        Math.abs(box.x - other.x) >= box.halfWidth + other.halfWidth ||
        Math.abs(box.y - other.y) >= box.halfHeight + other.halfHeight,
    );

  return labels.flatMap((label) => {
    const halfWidth = ruler.measureText(label.text).width / 2 + 2;
    const halfHeight = LABEL_HEIGHT / 2;
    const box = LABEL_SIDES.map(([across, down]) => ({
      x: label.x + across * (halfWidth + MARKER_RADIUS + (down ? -2 : 2)),
      y: label.y + down * (halfHeight + MARKER_RADIUS + 0.5),
      halfWidth,
      halfHeight,
    })).find(fits);
    if (!box) return [];
    taken.push(box);
    return [{ ...label, dx: box.x - label.x, dy: box.y - label.y }];
  });
}

/** Both ends of a long name, since names that differ often start alike. */
function shortened(name, most) {
  const letters = [...name];
  const half = Math.floor(most / 2);
  return letters.length <= most ? name : `${letters.slice(0, half).join("")}…${letters.slice(1 - half).join("")}`;
}

// Sorting, filtering and folding of what the page already holds.

const ROWS_AT_FIRST = 15;

function startRanking(card) {
  const body = card.querySelector("tbody");
  const filter = card.querySelector("input");
  const all = [...body.rows];
  // The baselines are the yardstick, so they stay in view, at the foot.
  const rows = all.filter((row) => !row.classList.contains("baseline"));
  const show = fold(card.querySelector(".more"), ROWS_AT_FIRST);

  function refresh() {
    const words = (filter?.value ?? "").toLowerCase().split(/\s+/);
    const matching = rows.filter((row) => words.every((word) => nameOf(row).toLowerCase().includes(word)));
    for (const row of rows) row.hidden = true;
    show(matching);
    for (const row of matching) row.hidden &&= !row.classList.contains("picked");
    if (filter) card.querySelector("output").value = filter.value && `${matching.length} of ${rows.length}`;
    drawIntervals(card.querySelector("table"));
  }

  const heads = [...card.querySelectorAll("thead th")];
  for (const head of heads) {
    head.addEventListener("click", () => {
      const ascending = head.getAttribute("aria-sort") !== "ascending";
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      rows.sort(byColumn(head.cellIndex, ascending ? 1 : -1));
      body.prepend(...rows);
      refresh();
    });
  }
  const scroll = card.querySelector(".scroll");
  new ResizeObserver(() => (card.querySelector(".hint").hidden = scroll.scrollWidth <= scroll.clientWidth)).observe(scroll);
  filter?.addEventListener("input", refresh);
  card.querySelector(".more").addEventListener("click", refresh);
  refresh();
}

function nameOf(row) {
  return row.cells[0].textContent.trim();
}

/** What was not measured comes last, in either direction. */
function byColumn(column, sign) {
  if (column === 0) return (a, b) => sign * nameOf(a).localeCompare(nameOf(b), "en", { numeric: true });
  return (a, b) => {
    const [x, y] = [a, b].map((row) => parseFloat(row.cells[column].dataset.value));
    return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : sign * (x - y);
  };
}

function startBars(card) {
  const bars = [...card.querySelectorAll(".bar")];
  const more = card.querySelector(".more");
  fold(more, ROWS_AT_FIRST)(bars);
  // The longest bar in view fills the width, whatever is folded away.
  const fit = () => {
    const longest = Math.max(0.01, ...bars.filter((bar) => !bar.hidden).map((bar) => bar.dataset.percent));
    card.style.setProperty("--zoom", 100 / longest);
  };
  more.addEventListener("click", fit);
  fit();
}

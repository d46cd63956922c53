// Draws the charts of charts.py with plotly, in the page's own colours.

const MARGIN = { l: 58, r: 12, t: 10, b: 44 };
const PLOT_OPTIONS = { displayModeBar: false, showTips: false, typesetMath: false };

/** plotly reads tags and entities in its text. Hovers use `text`, not templates, so "%{x}" is inert too. */
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** The style sheet's colours, as they are under the present theme. */
function readColours() {
  const probe = document.body.appendChild(element("i"));
  const read = (name) => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  const colours = Object.fromEntries(["ink", "muted", "rule", "faint", "card"].map((name) => [name, read(name)]));
  colours.slots = LOOKS.map((_, slot) => read(`slot-${slot}`));
  probe.remove();
  return colours;
}

function lookOf(who, colours) {
  if (!slots.has(who)) return { lit: false, colour: colours.faint, symbol: "circle", dash: "solid" };
  const { symbol, dash } = LOOKS[slots.get(who)];
  const pattern = dash ? dash.split(" ").map((length) => `${length}px`).join(",") : "solid";
  return { lit: true, colour: colours.slots[slots.get(who)], symbol, dash: pattern };
}

/** Grey first, so that it lies underneath, and the first colour last. */
function inDrawingOrder(series) {
  const depth = ({ who }) => slots.get(who) ?? LOOKS.length;
  return [...series].sort((a, b) => depth(b) - depth(a));
}

function hover(who, ...lines) {
  return [`<b>${plain(shortened(data.names[who], 60))}</b>`, ...lines.map(plain)].join("<br>");
}

/** One point for each candidate, with its interval. */
function pointTraces(chart, colours, joinedAs) {
  const paths = chart.paths.map((path) => ({
    x: path.map((place) => chart.series[place].x[0]),
    y: path.map((place) => chart.series[place].y[0]),
    mode: "lines",
    line: { color: colours.slots[0], width: 4, shape: joinedAs },
    opacity: 0.25,
    hoverinfo: "skip",
  }));
  const joined = new Set(chart.paths.flat().map((place) => chart.series[place].who));
  const across = chart.x_title.split(" (")[0].toLowerCase();
  const points = inDrawingOrder(chart.series).map(({ who, x, y, low, high, note }) => {
    const { lit, colour, symbol } = lookOf(who, colours);
    const color = !lit && joined.has(who) ? colours.muted : colour;
    const bounded = low[0] !== null && high[0] !== null;
    const interval = bounded ? ` (${low[0].toFixed(3)} to ${high[0].toFixed(3)})` : "";
    return {
      x, y, meta: who, mode: "markers", hoverinfo: "text",
      text: [hover(who, `${chart.y_title} ${y[0].toFixed(3)}${interval}`, `${across} ${note}`)],
      marker: { color, symbol, size: lit ? 12 : 8, line: { color: colours.card, width: 1 } },
      error_y: {
        visible: bounded && (lit || joined.has(who) || chart.series.length < 20),
        array: [high[0] - y[0]], arrayminus: [y[0] - low[0]], symmetric: false, color, thickness: 1.2, width: 0,
      },
    };
  });
  return [...paths, ...points];
}

/** One line for each candidate. A ring marks the chosen learning rate, and a cross one that diverged. */
function lineTraces(chart, colours, ceiling) {
  return inDrawingOrder(chart.series).flatMap(({ who, x, y, low, high, chosen }) => {
    const { lit, colour: color, symbol, dash } = lookOf(who, colours);
    const at = (place) => `${chart.x_title.toLowerCase()} ${figure(x[place])}`;
    const traces = [];
    if (lit && low) {
      const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
      const fillcolor = color.replace("rgb", "rgba").replace(")", ", 0.13)");
      traces.push({ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor });
    }
    const alone = y.filter((value) => value !== null).length === 1;
    traces.push({
      x, y, meta: who, hoverinfo: "text",
      mode: chart.log_x || alone || (lit && x.length <= 12) ? "lines+markers" : "lines",
      text: y.map((value, place) => (value === null ? "" : hover(who, `${figure(value)} at ${at(place)}`))),
      line: { color, dash, width: lit ? 2 : 1 },
      marker: { color, symbol, size: lit ? 8 : 4 },
      opacity: lit ? 1 : 0.6,
    });
    if (!chart.log_x) return traces;
    const marks = (places, heights, marker, what) => ({
      x: places.map((place) => x[place]), y: heights, mode: "markers", meta: who, hoverinfo: "text",
      text: places.map((place) => hover(who, `${what} ${at(place)}`)),
      marker: { ...marker, color, line: { color, width: 1.8 } },
    });
    const diverged = [...y.keys()].filter((place) => y[place] === null);
    const picked = [...x.keys()].filter((place) => x[place] === chosen && y[place] !== null);
    return [
      ...traces,
      marks(diverged, diverged.map(() => ceiling), { symbol: "x-thin", size: 8 }, "diverged at"),
      marks(picked, picked.map((place) => y[place]), { symbol: "circle-open", size: 19 }, "chosen:"),
    ];
  });
}

/** An axis's range, in its own units, and where on it a value lies, from 0 to 1. */
function scale(values, log, padding) {
  const along = (value) => (log ? Math.log10(value) : value);
  const known = values.filter((value) => value !== null && value !== undefined).map(along);
  const [least, most] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  // Values that hardly differ must not be spread over the whole axis.
  const span = Math.max(most - least, log ? 0.1 : Math.abs(most) * 0.1) || 1;
  const room = span * padding + (span - (most - least)) / 2;
  const range = [least - room, most + room];
  return {
    log, range, along,
    share: (value) => (along(value) - range[0]) / (range[1] - range[0]),
    at: (share) => ((value) => (log ? 10 ** value : value))(range[0] + share * (range[1] - range[0])),
  };
}

function axis(title, { log, range }, pixels, colours) {
  const decades = range[1] - range[0];
  // "D2" adds ticks at 2 and 5, without which a short axis could be left with a single one.
  const dtick = decades < 3 && pixels / decades > 80 ? "D2" : Math.ceil((decades * 40) / pixels);
  return {
    title: { text: plain(title), standoff: 8, font: { size: 12 } }, type: log ? "log" : "linear", range, fixedrange: true,
    gridcolor: colours.rule, zeroline: false, ticklabelstandoff: 4, tickangle: 0, automargin: true,
    exponentformat: !log && range[1] < 0.01 ? "e" : "B", minorloglabels: "complete",
    ...(log && decades > 0.8 ? { dtick } : {}),
    ...(log && !title.includes("parameters") ? { tickformat: ",~g" } : {}),
  };
}

function pointLabels(chart, plot, xs, ys, colours, taken) {
  const width = plot.clientWidth - MARGIN.l - MARGIN.r;
  const height = plot.clientHeight - MARGIN.t - MARGIN.b;
  const joined = chart.paths.flat();
  const names = distinctive(chart.series.map(({ who }) => data.names[who]));
  const points = chart.series.map((series, place) => ({
    series,
    text: shortened(names[place], width < 500 ? 20 : 36),
    x: xs.share(series.x[0]) * width,
    y: (1 - ys.share(series.y[0])) * height,
    weight: 2 * slots.has(series.who) + joined.includes(place) + (chart.series.length < 20),
  }));
  const wanted = points.filter(({ weight }) => weight).sort((a, b) => b.weight - a.weight);
  return placeLabels(wanted, points, width, height, taken).map(({ series, text, dx, dy, tied }) => ({
    x: xs.along(series.x[0]), y: ys.along(series.y[0]), ax: dx, ay: dy, xanchor: "center", yanchor: "middle",
    text: plain(text), borderpad: 0, standoff: MARKER_RADIUS, arrowhead: 0, arrowwidth: 1,
    arrowcolor: tied ? colours.muted : "transparent",
    font: { size: LABEL_FONT_PIXELS, color: slots.has(series.who) ? colours.ink : colours.muted },
  }));
}

/** The names of the levels, with their boxes in pixels. Those too close to have one each share a label. */
function levelLabels(chart, plot, xs, ys) {
  const width = plot.clientWidth - MARGIN.l - MARGIN.r;
  const height = plot.clientHeight - MARGIN.t - MARGIN.b;
  const down = (value) => (1 - ys.share(value)) * height;
  const groups = [];
  for (const { name, y } of [...chart.levels].sort((a, b) => b.y - a.y)) {
    const above = groups.at(-1);
    if (above && down(y) - down(above.level) < LABEL_HEIGHT) above.names.push(name);
    else groups.push({ level: y, names: [name] });
  }
  const points = chart.series.flatMap(({ x, y }) => x.map((value, at) => ({ x: xs.share(value) * width, y: down(y[at]) })));
  return groups.map(({ level, names }) => {
    const text = shortened(names.join(", "), Math.floor(width / 8));
    return { level, text, ...boxAbove(down(level), text, points, width) };
  });
}

function draw(plot, chart, colours, joinedAs) {
  const points = chart.paths !== null;
  // In a crowd of curves, the start of a grey one must not flatten those that were chosen.
  const crowded = !points && !chart.log_x && chart.series.length > 12;
  const heights = chart.series.flatMap(({ who, y, low, high }) =>
    crowded && !slots.has(who) ? y.slice(Math.floor(y.length / 2)) : [y, low ?? [], high ?? []].flat(),
  );
  const xs = scale(chart.series.flatMap(({ x }) => x), chart.log_x, points || chart.log_x ? 0.06 : 0.015);
  const ys = scale([...heights, ...chart.levels.map(({ y }) => y)], chart.log_y, points || chart.log_x ? 0.1 : 0.06);
  if (chart.whole_x) xs.range = [xs.range[0] - 0.1, xs.range[1] + 0.1];
  else if (!points && !chart.log_x) xs.range = [0, Math.max(xs.range[1] * 1.01, 8)];
  if (chart.from_zero && ys.range[0] > 0) ys.range = [0, ys.range[1] * 1.05];
  const levels = levelLabels(chart, plot, xs, ys);
  const layout = {
    width: plot.clientWidth, height: plot.clientHeight, margin: { ...MARGIN, l: chart.y_title ? MARGIN.l : 44 },
    // A tick's label is wider than it is high, so fewer fit across.
    xaxis: axis(chart.x_title, xs, (plot.clientWidth - MARGIN.l) * 0.7, colours),
    yaxis: axis(chart.y_title, ys, plot.clientHeight - MARGIN.b, colours),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colours.muted },
    hoverlabel: { bgcolor: colours.card, bordercolor: colours.faint, font: { color: colours.ink }, align: "left" },
    paper_bgcolor: colours.card, plot_bgcolor: colours.card, showlegend: false, hovermode: "closest",
    // A drag would otherwise zoom, and on a phone that stops the page from scrolling.
    dragmode: false,
    annotations: points ? pointLabels(chart, plot, xs, ys, colours, levels) : [],
  };
  if (chart.whole_x) layout.xaxis.dtick = Math.ceil((xs.range[1] - xs.range[0]) / 12);
  const line = { color: colours.muted, dash: "dot", width: 1 };
  layout.shapes = chart.levels.map(({ y }) => ({ type: "line", layer: "below", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line }));
  for (const { level: y, text, share: x } of levels) {
    const anchors = { xref: "paper", xanchor: "center", yanchor: "bottom", showarrow: false, borderpad: 0 };
    layout.annotations.push({ ...anchors, x, y, text: plain(text), font: { size: LABEL_FONT_PIXELS } });
  }
  const traces = points ? pointTraces(chart, colours, joinedAs) : lineTraces(chart, colours, ys.at(0.97));
  const fresh = !plot.data;
  Plotly.react(plot, traces, layout, PLOT_OPTIONS);
  if (fresh) plot.on("plotly_click", (event) => toggleHighlight(event.points[0].data.meta));
}

function candidatesIn(charts) {
  return data.drawn.filter((who) => charts.some(({ series }) => series.some((each) => each.who === who)));
}

/** One plot, and buttons that choose its chart. Returns the function that redraws it. */
function startViews(section, charts, joinedAs, onView) {
  let shown = charts[0];
  const buttons = charts.map((chart) => button({}, () => redraw(readColours(), chart), chart.title));
  section.querySelector(".views").append(...buttons);
  function redraw(colours, chart = shown) {
    shown = chart;
    buttons.forEach((each, place) => each.setAttribute("aria-pressed", charts[place] === shown));
    onView(shown);
    draw(section.querySelector(".plot"), shown, colours, joinedAs);
    showHighlights(section.querySelector(".highlights"), candidatesIn([shown]));
  }
  return redraw;
}

function startChart(section, [chart]) {
  return (colours) => {
    draw(section.querySelector(".plot"), chart, colours, "linear");
    showHighlights(section.querySelector(".highlights"), candidatesIn([chart]));
  };
}

function startTradeoffs(section) {
  // A front runs from the best score to the lowest cost, and drops to the next score before it gets cheaper.
  return startViews(section, data.tradeoffs, "vh", ({ paths, series }) => {
    const front = paths[0].map((place) => `${data.names[series[place].who]} (${series[place].note})`);
    section.querySelector(".front").textContent = `On the front, best score first: ${front.join(", ")}.`;
  });
}

function startLearningRates(section) {
  return startViews(section, data.learning_rates, "linear", (chart) => {
    section.querySelector(".lede").textContent = chart.paths
      ? "Each candidate's test score at the learning rate that it trained with. Whiskers are 95% intervals." +
        (chart.paths.length ? " A line joins candidates that differ in nothing but their learning rate." : "")
      : "What each search measured on validation. A ring marks the learning rate that it chose in the end, " +
        "and a cross at the top one that diverged.";
  });
}

function startCurves(section) {
  const plots = data.curves.map(({ title }) => {
    const plot = element("div", { class: "plot" });
    section.querySelector(".figures").append(element("figure", {}, element("figcaption", {}, title), plot));
    return plot;
  });
  return (colours) => {
    data.curves.forEach((chart, place) => draw(plots[place], chart, colours));
    showHighlights(section.querySelector(".highlights"), candidatesIn(data.curves));
  };
}

function startCharts() {
  const starters = {
    race: startChart, training_rows: startChart,
    tradeoffs: startTradeoffs, learning_rates: startLearningRates, curves: startCurves,
  };
  const redraws = Object.entries(starters)
    .filter(([name]) => data[name].length)
    .map(([name, start]) => start(document.getElementById(name), data[name]));
  const redrawAll = () => {
    const colours = readColours();
    for (const redraw of redraws) redraw(colours);
  };
  document.addEventListener("restyle", redrawAll);
  redrawAll();
}

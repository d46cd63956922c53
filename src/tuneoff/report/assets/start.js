// The theme, and the start of everything else.

function startTheme() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const restyle = () => document.dispatchEvent(new Event("restyle"));
  document.getElementById("theme").addEventListener("click", () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
    root.dataset.theme = dark ? "light" : "dark";
    restyle();
  });
  prefersDark.addEventListener("change", restyle);

  // A phone also reports a resize whenever its address bar slides away.
  let width = innerWidth;
  let waiting;
  addEventListener("resize", () => {
    if (innerWidth === width) return;
    width = innerWidth;
    clearTimeout(waiting);
    waiting = setTimeout(restyle, 120);
  });
}

document.documentElement.classList.add("running");
startTheme();
document.querySelectorAll(".ranking").forEach(startRanking);
document.querySelectorAll(".bars").forEach(startBars);
if (data.pairwise) startPairwise(data.pairwise);
if (data.breakdowns) startBreakdowns(data.breakdowns);
startCharts();

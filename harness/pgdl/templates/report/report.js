"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const element = (id) => document.getElementById(id);
const distinct = (items) => [...new Set(items)];
const narrow = window.innerWidth < 600;
const COLOURS = ["#1f5f8b", "#c2553a", "#3a8a5f", "#8a5fa8", "#b8860b", "#4aa3c7", "#c25a93"];
const [BLUE] = COLOURS, GREY = "#566173", BAND = "#dde2e9";

// Plotly reads some markup in its labels, and names are not markup.
const plain = (text) => String(text).replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const short = (text, most = narrow ? 22 : 48) =>
  plain(text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const ticks = (names) => ({ tickvals: names.map((_, i) => i), ticktext: names.map((name) => short(name)), automargin: true });

// Norms span orders of magnitude, and on a linear axis all but the largest would lie on zero.
function valueAxis(values) {
  const known = values.filter((value) => value !== null), lowest = Math.min(...known);
  const log = lowest > 0 && Math.max(...known) > 100 * lowest;
  return { type: log ? "log" : "linear", dtick: log && Math.max(...known) < 1e9 * lowest ? 1 : undefined, exponentformat: "power", title: { text: "value" }, automargin: true, zeroline: false };
}

function draw(id, traces, layout) {
  const shared = { margin: { t: 30, r: 10, b: 45, l: 55 }, font: { family: "system-ui, sans-serif" }, dragmode: false, colorway: COLOURS };
  Plotly.react(id, traces, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

function offer(id, names) {
  const select = element(id), chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  return select.value;
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("numeric");
    const ascending = heading.ariaSort ? heading.ariaSort === "descending" : !numeric;
    const compare = (a, b) => {
      const order = numeric ? a.dataset.order - b.dataset.order : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      return !a.textContent - !b.textContent || (ascending ? order : -order);
    };
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.ariaSort = ascending ? "ascending" : "descending";
    table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
  }));
}

const ticksAlone = { ticks: "", showgrid: false, zeroline: false };
const dots = (marks, colour) => ({ size: 9, color: marks.map((mark) => (mark.partial ? "#fff" : colour)), line: { color: colour, width: 1.5 } });
const axisTitle = (text) => ({ text: narrow ? "score" : text, standoff: 8 });

function drawIntervals() {
  const titles = data.panels.map((panel) => panel.title);
  const { marks } = data.panels[titles.length > 1 ? titles.indexOf(offer("panel", titles)) : 0];
  const y = marks.map((_, i) => i), column = (key) => marks.map((mark) => mark[key]);
  const reach = (key) => marks.map((mark) => Math.abs((mark[key] ?? mark.score) - mark.score));
  draw("intervals", [
    { type: "bar", orientation: "h", x: column("chance_95"), y, width: 1, marker: { color: BAND, line: { width: 0 } }, hoverinfo: "skip" },
    { type: "scatter", mode: "markers", x: column("chance"), y, marker: { symbol: "line-ns", size: 16, line: { color: GREY, width: 1.5 } }, hovertemplate: "chance %{x:.2f}<extra></extra>" },
    {
      type: "scatter", mode: "markers", x: column("score"), y, marker: dots(marks, BLUE), cliponaxis: false, hovertemplate: "%{x:.2f}<extra></extra>",
      error_x: { array: reach("high"), arrayminus: reach("low"), color: BLUE, width: 0 },
    },
  ], {
    height: 65 + 24 * marks.length, margin: { t: 10, r: 10, b: 45, l: 10 }, showlegend: false,
    xaxis: { title: axisTitle(data.axis), rangemode: "tozero" },
    yaxis: { ...ticks(column("name")), ...ticksAlone, range: [marks.length - 0.5, -0.5], ticklabelstandoff: 8 },
  });
}

function drawSweep(sweep, number) {
  const order = sweep.positions.map((_, i) => i).sort((a, b) => sweep.positions[a] - sweep.positions[b]);
  const x = order.map((i) => sweep.positions[i]);
  const curves = sweep.curves.map((curve, n) => {
    const marks = order.map((i) => curve.marks[i]), colour = COLOURS[n % COLOURS.length];
    const reach = (key) => marks.map((mark) => Math.abs((mark[key] ?? mark.score) - mark.score));
    return {
      type: "scatter", x, y: marks.map((mark) => mark.score), name: short(curve.title), showlegend: Boolean(curve.title),
      mode: "lines+markers", line: { color: colour }, marker: dots(marks, colour), hovertemplate: "%{y:.2f}<extra></extra>",
      error_y: { array: reach("high"), arrayminus: reach("low"), color: colour, thickness: 1, width: 3 },
    };
  });
  const chance = { type: "scatter", mode: "lines", x, y: order.map((i) => sweep.curves[0].marks[i].chance), line: { color: GREY, width: 1 }, showlegend: false, hoverinfo: "skip" };
  draw(`sweep-${number + 1}`, [chance, ...curves], {
    height: 340, legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    xaxis: { type: sweep.scale, tickvals: sweep.positions, ticktext: sweep.values.map((value) => short(value)), title: { text: short(sweep.parameter) }, zeroline: false, automargin: true },
    yaxis: { title: { text: "score" }, rangemode: "tozero" },
  });
  element(`sweep-${number + 1}`).style.maxWidth = "640px";
}

function drawHeatMap() {
  const tasks = data.by_task.map((panel) => panel.title), names = data.by_task[0].marks.map((mark) => mark.name);
  const cells = names.map((_, row) => data.by_task.map((panel) => panel.marks[row]));
  element("heat-map").style.maxWidth = `${460 + 110 * tasks.length}px`;
  draw("heat-map", [{
    type: "heatmap", z: cells.map((marks) => marks.map((mark) => (mark.partial ? 0 : mark.score ?? 0))), zmin: 0, xgap: 2, ygap: 2,
    colorscale: [[0, "#f3f6fa"], [1, BLUE]], showscale: false, texttemplate: "%{text}", hoverinfo: "none", textfont: { size: 12 },
    text: cells.map((marks) => marks.map((mark) => (mark.partial ? "partial" : mark.score?.toFixed(1) ?? "none"))),
  }], {
    height: 50 + 26 * names.length + (tasks.length > 2 ? 80 : 0), margin: { t: 30, r: 10, b: 10, l: 10 },
    xaxis: { ...ticks(tasks), ...ticksAlone, side: "top" },
    yaxis: { ...ticks(names), ...ticksAlone, autorange: "reversed" },
  });
}

// One measure's values against the answers, which a public leaderboard does not have.
function drawDetails() {
  const shown = (row) => row.measure + (row.outside_rule ? " †" : "");
  const measures = data.panels[0].marks.map((mark) => mark.name);
  const rowsOf = (measure) => data.scores.filter((row) => row.measure === measure || shown(row) === measure);

  function drawOne() {
    const rows = rowsOf(offer("measure", measures)), chosen = offer("task", rows.map((row) => row.task));
    const row = rows.find((row) => row.task === chosen), task = data.tasks[chosen];
    const colour = offer("colour", Object.keys(task.hyperparameters));
    const points = task.models.map((model, i) => ({ model, gap: task.gaps[i], value: row.values[model], level: task.hyperparameters[colour]?.[i] ?? "" }));
    const levels = distinct(points.map((point) => point.level)).sort((a, b) => parseFloat(a) - parseFloat(b) || a.localeCompare(b));
    draw("scatter", levels.map((level) => {
      const own = points.filter((point) => point.level === level && point.value !== null);
      return {
        type: "scatter", mode: "markers", name: short(level), marker: { size: 8, opacity: 0.8 },
        x: own.map((point) => point.gap), y: own.map((point) => point.value), text: own.map((point) => plain(point.model)),
      };
    }), {
      height: 380, showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom", title: { text: `${short(colour)} ` } },
      xaxis: { title: { text: data.target === "gap" ? "generalization gap" : "test error" }, zeroline: false },
      yaxis: valueAxis(points.map((point) => point.value)),
    });
    const taus = Object.values(row.tau_by_hyperparameter);
    draw("taus", [{
      type: "bar", orientation: "h", x: taus, marker: { color: taus.map((tau) => (tau < 0 ? "#c2553a" : BLUE)) },
      texttemplate: "%{x:.2f}", textangle: 0, hoverinfo: "none",
    }], {
      height: 380, xaxis: { range: [-1.05, 1.05], title: { text: "tau" } },
      yaxis: { ...ticks(Object.keys(row.tau_by_hyperparameter)), autorange: "reversed" },
    });
  }
  for (const id of ["measure", "task", "colour"]) element(id).addEventListener("change", drawOne);
  element("heat-map")?.on("plotly_click", ({ points: [cell] }) => {
    element("measure").value = measures[cell.y];
    drawOne();
    element("task").value = data.by_task[cell.x].title;
    drawOne();
  });
  drawOne();
}

function drawRanking() {
  const rows = data.ranking.filter((row) => row.rank);
  const measure = offer("measure", data.measures), values = rows.map((row) => row.values[measure]);
  const marks = {
    type: "scatter", mode: "markers", text: rows.map((row) => plain(row.model)),
    marker: { size: 8, color: rows.map((row) => (row.status === "ok" ? BLUE : "#c2553a")) },
  };
  const areErrors = rows.every((row, i) => row.error !== null && row.error === values[i]);
  const axis = () => (areErrors ? { title: { text: "estimated error" }, tickformat: ".1~%", automargin: true, zeroline: false } : valueAxis(values));
  const intervals = {
    visible: areErrors, thickness: 1, width: 0, color: BLUE,
    array: rows.map((row) => row.error_high - row.error), arrayminus: rows.map((row) => row.error - row.error_low),
  };
  draw("values", [{ ...marks, x: values, y: rows.map((_, i) => i), error_x: intervals }], {
    height: 110 + 18 * rows.length, xaxis: axis(),
    yaxis: { ...ticks(rows.map((row) => row.model)), range: [rows.length, -1], zeroline: false },
  });
  if (data.test_accuracy) {
    draw("scatter", [{ ...marks, x: rows.map((row) => data.test_accuracy[row.model]), y: values }], {
      height: 380, xaxis: { title: { text: "test accuracy" }, tickformat: ".1~%" }, yaxis: axis(),
    });
  }
}

makeSortable(element("results"));
for (const button of document.querySelectorAll(".save button")) {
  const { plot, format } = button.dataset;
  button.addEventListener("click", () => {
    const { offsetWidth: width, offsetHeight: height } = element(plot);
    Plotly.downloadImage(plot, { format, filename: plot, width, height, scale: format === "png" ? 3 : 1 });
  });
}
if (data?.panels) {
  element("panel")?.addEventListener("change", drawIntervals);
  drawIntervals();
  data.sweeps.forEach(drawSweep);
  if (data.by_task.length) drawHeatMap();
  if (data.scores) drawDetails();
} else if (data?.ranking) {
  element("measure").addEventListener("change", drawRanking);
  drawRanking();
}

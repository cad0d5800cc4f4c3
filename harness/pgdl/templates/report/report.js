"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const element = (id) => document.getElementById(id);
const distinct = (items) => [...new Set(items)];
const narrow = window.innerWidth < 600;
const BLUE = "#1f5f8b";

// Plotly reads some markup in its labels, and names are not markup.
const plain = (text) => String(text).replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const short = (text, most = narrow ? 22 : 48) =>
  plain(text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const ticks = (names) => ({ tickvals: names.map((_, i) => i), ticktext: names.map((name) => short(name)), automargin: true });

function draw(id, traces, layout) {
  const shared = { margin: { t: 30, r: 10, b: 45, l: 55 }, font: { family: "system-ui, sans-serif" }, dragmode: false };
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

function drawScores() {
  const tasks = Object.keys(data.tasks);
  const find = (measure, task) => data.scores.find((row) => row.measure === measure && row.task === task);
  const total = (measure) => tasks.reduce((sum, task) => sum + find(measure, task).counted, 0);
  const measures = distinct(data.scores.map((row) => row.measure)).sort((a, b) => total(b) - total(a));
  const cells = measures.map((measure) => tasks.map((task) => find(measure, task)));
  element("heat-map").style.maxWidth = `${460 + 110 * tasks.length}px`;
  draw("heat-map", [{
    type: "heatmap", z: cells.map((rows) => rows.map((row) => row.counted)), zmin: 0, xgap: 2, ygap: 2,
    colorscale: [[0, "#f3f6fa"], [1, BLUE]], showscale: false, texttemplate: "%{text}", hoverinfo: "none", textfont: { size: 12 },
    text: cells.map((rows) => rows.map((row) => (row.partial ? "partial" : row.cmi.toFixed(1)))),
  }], {
    height: 50 + 26 * measures.length + (tasks.length > 2 ? 80 : 0), margin: { t: 30, r: 10, b: 10, l: 10 },
    xaxis: { ...ticks(tasks), side: "top", ticks: "", showgrid: false, zeroline: false },
    yaxis: { ...ticks(cells.map(([row]) => row.measure + (row.outside_rule ? " †" : ""))), autorange: "reversed", ticks: "", showgrid: false, zeroline: false },
  });

  function drawOne() {
    const row = find(offer("measure", measures), offer("task", tasks)), task = data.tasks[row.task];
    const colour = offer("colour", Object.keys(task.hyperparameters));
    const points = task.models.map((model, i) => ({ model, gap: task.gaps[i], value: row.values[model], level: task.hyperparameters[colour]?.[i] ?? "" }));
    const levels = distinct(points.map((point) => point.level)).sort((a, b) => a - b || a.localeCompare(b));
    draw("scatter", levels.map((level) => {
      const own = points.filter((point) => point.level === level && point.value !== null);
      return {
        type: "scatter", mode: "markers", name: short(level), marker: { size: 8, opacity: 0.8 },
        x: own.map((point) => point.gap), y: own.map((point) => point.value), text: own.map((point) => plain(point.model)),
      };
    }), {
      height: 380, showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom", title: { text: `${short(colour)} ` } },
      xaxis: { title: { text: data.target === "gap" ? "generalization gap" : "test error" }, zeroline: false },
      yaxis: { title: { text: "value" }, automargin: true, zeroline: false },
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
  element("heat-map").on("plotly_click", ({ points: [cell] }) => {
    element("measure").value = measures[cell.y];
    element("task").value = tasks[cell.x];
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
  const valueAxis = { title: { text: "value" }, automargin: true, zeroline: false };
  draw("values", [{ ...marks, x: values, y: rows.map((_, i) => i) }], {
    height: 110 + 18 * rows.length, xaxis: valueAxis,
    yaxis: { ...ticks(rows.map((row) => row.model)), range: [rows.length, -1], zeroline: false },
  });
  if (data.test_accuracy) {
    draw("scatter", [{ ...marks, x: rows.map((row) => data.test_accuracy[row.model]), y: values }], {
      height: 380, xaxis: { title: { text: "test accuracy" } }, yaxis: valueAxis,
    });
  }
}

makeSortable(element("results"));
if (data?.scores) {
  drawScores();
} else if (data?.ranking) {
  element("measure").addEventListener("change", drawRanking);
  drawRanking();
}

"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const isShown = data.methods.map(() => true);
const isTouched = matchMedia("(pointer: coarse)").matches;

// Okabe and Ito's palette for colour-blind readers, and then hues that keep far apart.
const PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const colorOf = (method) => PALETTE[method] ?? `hsl(${Math.round(method * 137.5) % 360}, 60%, 42%)`;

// Plotly reads tags and entities in any text that it shows.
const asText = (text) => text.replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function unpack(text = "4") {
  const bytes = Uint8Array.from(atob(text.slice(1)), (c) => c.charCodeAt(0));
  return Array.from(new (text[0] === "4" ? Float32Array : Float64Array)(bytes.buffer));
}

// One trace for all the runs of a method is far quicker to draw than one for each.
function curveTraces(chart) {
  const empty = () => ({ x: [], y: [], text: [] });
  const parts = data.methods.map(() => [empty(), empty(), empty(), empty(), empty()]);
  for (const curve of chart.curves) {
    const run = data.runs[curve.run];
    const [extremes, means, dots, faults, resumes] = parts[run.method];
    const [x, y, low, high] = [curve.x, curve.y, curve.low, curve.high].map((text) => unpack(text));
    const put = (part, xs, ys) => {
      part.x.push(...xs, null);
      part.y.push(...ys, null);
      part.text.push(...xs.map(() => asText(run.name)), "");
    };
    const mark = (part, xs, height) => put(part, xs, xs.map(() => height));
    put(x.length > 1 ? means : dots, x, y);
    put(extremes, low.flatMap((_, i) => [x[i], x[i]]), low.flatMap((value, i) => [value, high[i]]));
    mark(faults, unpack(curve.faults), 0.97);
    mark(resumes, chart.x === "Steps" ? run.resumes : [], 0.03);
  }
  const traces = parts.flatMap(([extremes, means, dots, faults, resumes], method) => {
    const color = colorOf(method);
    const marks = (symbol, words) => ({
      mode: "markers", yaxis: "y2", marker: { color, symbol, size: 8 },
      hovertemplate: `%{text}<br>${words} at %{x:,.0f}<extra></extra>`,
    });
    const hovertemplate = "%{text}<br>%{y:.6~g} at %{x:,.0f}<extra></extra>";
    return [
      { ...extremes, name: "extremes", mode: "lines", opacity: 0.22, line: { color, width: 1 } },
      { ...means, name: "means", mode: "lines", line: { color, width: 1.4 } },
      { ...dots, name: "dots", mode: "markers", marker: { color } },
      { ...faults, name: "faults", ...marks("x", "NaN or infinity") },
      { ...resumes, name: "resumes", ...marks("triangle-up", "resumed") },
    ].map((trace) => ({ hovertemplate, method, ...trace }));
  });
  const drawn = traces.filter((trace) => trace.x.some((x) => x !== null));
  // The faint lines lie at the back, and the best method in front.
  return drawn.sort((a, b) => (b.name === "extremes") - (a.name === "extremes") || b.method - a.method);
}

function bandTraces(chart) {
  return chart.bands.flatMap(({ method, steps: x, estimate, low, high }) => {
    const color = colorOf(method);
    const outline = { x: x.concat([...x].reverse()), y: low.concat([...high].reverse()).map(Number) };
    const text = x.map(() => asText(data.methods[method]));
    const hovertemplate = "%{text}<br>%{y:.4~g} at %{x:,.0f}<extra></extra>";
    return [
      { ...outline, method, mode: "none", fill: "toself", fillcolor: color, opacity: 0.15, hoverinfo: "skip" },
      { x, y: estimate, text, hovertemplate, method, mode: x.length > 1 ? "lines" : "markers", line: { color } },
    ];
  });
}

function draw(element) {
  const { chart } = element;
  element.traces ??= chart.bands ? bandTraces(chart) : curveTraces(chart);
  const axis = { gridcolor: "#eceff2", zeroline: false, automargin: true };
  const layout = {
    uirevision: 1, // A switch keeps the zoom.
    dragmode: isTouched ? false : "zoom", // A finger must be able to scroll the page.
    showlegend: false,
    margin: { l: 40, r: 8, t: 24, b: 36 },
    font: { family: "system-ui, sans-serif", size: 11 },
    xaxis: { ...axis, type: "linear", title: { text: chart.x, standoff: 4 } },
    yaxis: { ...axis, type: "linear", exponentformat: "e", minexponent: 5 },
    yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false },
  };
  const config = {
    responsive: true, displaylogo: false, showTips: false, displayModeBar: isTouched || "hover",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  };
  const traces = element.traces.map((trace) => ({ ...trace, visible: isShown[trace.method] }));
  element.isCurrent = true;
  Plotly.react(element, traces, layout, config);
}

// A chart is drawn only once it is near the screen.
const near = new Set();
const drawNear = () => near.forEach((element) => element.isCurrent || draw(element));
const observer = new IntersectionObserver((entries) => {
  entries.forEach(({ target, isIntersecting }) => near[isIntersecting ? "add" : "delete"](target));
  drawNear();
}, { rootMargin: "300px" });

function addChart(parent, chart) {
  const figure = add(parent, "figure");
  const caption = add(figure, "figcaption", { textContent: chart.title });
  const size = Math.max(1, ...(chart.curves ?? []).map((curve) => curve.size));
  if (size > 1) add(caption, "small", { textContent: `groups of up to ${size.toLocaleString("en")} rows` });
  observer.observe(add(figure, "div", { className: "chart", chart }));
}

function addSwitches(parent) {
  const update = () => {
    boxes.forEach((box, method) => (isShown[method] = box.checked));
    document.querySelectorAll(".chart").forEach((element) => (element.isCurrent = false));
    drawNear();
  };
  for (const [textContent, checked] of [["All", true], ["None", false]]) {
    const onclick = () => update(boxes.forEach((box) => (box.checked = checked)));
    add(parent, "button", { textContent, onclick });
  }
  const boxes = data.methods.map((name, method) => {
    const label = add(parent, "label");
    label.style.setProperty("--color", colorOf(method));
    document.body.style.setProperty(`--color-${method}`, colorOf(method));
    const box = add(label, "input", { type: "checkbox", checked: true, onchange: update });
    label.append(name);
    return box;
  });
}

function drawIntervals(cells) {
  const ends = cells.map((cell) => cell.dataset.ends.split(" ").map(Number));
  const known = ends.flat().filter(Number.isFinite);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const percent = (x) => (most > least ? (100 * (x - least)) / (most - least) : 50);
  cells.forEach((cell, row) => {
    const [low, estimate, high] = ends[row].map(percent);
    Object.assign(cell.querySelector("span").style, { left: `${low}%`, width: `${high - low}%` });
    cell.querySelector("i").style.left = `${estimate}%`;
  });
}

function sortRuns(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const valueOf = (row) => row.cells[header.cellIndex].dataset.value;
  const order = (a, b) => !a - !b || sign * (a - b || a.localeCompare(b, "en", { numeric: true }));
  body.append(...[...body.rows].sort((a, b) => order(valueOf(a), valueOf(b))));
}

addSwitches(document.getElementById("switches"));
drawIntervals([...document.querySelectorAll(".interval")]);
data.bands.forEach((chart) => addChart(document.getElementById("bands"), chart));
data.charts.forEach((chart) => addChart(document.getElementById("charts"), chart));
document.querySelectorAll(".runs th").forEach((header) => (header.onclick = () => sortRuns(header)));

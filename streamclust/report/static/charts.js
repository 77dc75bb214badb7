// Draws each `figure[data-chart]` with Chart.js. Every name and value comes from the figure's own
// table, so that the pointer, the keyboard and the table all say the same.

const SHAPES = ["circle", "rect", "triangle", "rectRot", "crossRot", "star", "rectRounded"];
const DASHES = [[], [7, 4], [2, 3]];
const DOTTED = [1, 6];
const PIXELS_PER_LETTER = 9; // With room to spare, since a canvas cannot wrap a long name.
const MARKS_PER_LINE = 8;

const colourOf = (element, name) => getComputedStyle(element).getPropertyValue(name);
const textOf = (cell) => (cell.querySelector(".name") ?? cell).textContent.trim();

function shortened(text) {
  const most = Math.floor(innerWidth / PIXELS_PER_LETTER);
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

/** A series has a shape and a dash of its own, so that colour is never all that sets it apart. */
function series(heading, headings) {
  const idOf = (it) => Number(it.dataset.series);
  const number = headings.map(idOf).sort((a, b) => a - b).indexOf(idOf(heading));
  const colour = colourOf(heading.querySelector(".badge"), "--c");
  return {
    label: shortened(textOf(heading)),
    backgroundColor: colour,
    borderColor: colour,
    borderDash: DASHES[number % DASHES.length],
    pointStyle: SHAPES[number % SHAPES.length],
  };
}

// For each kind of chart: its datasets, and the tooltip's text. Each row of the table is a stop for
// the keyboard, and `stop` gives the marks that stand for it.
const KINDS = {
  lines: (headings, rows) => ({
    datasets: headings.map((heading, column) => ({
      ...series(heading, headings),
      data: rows.map((row, x) => ({ x, y: Number(row[column + 1].replaceAll(",", "")) })),
      showLine: true,
      borderWidth: 2,
      segment: {
        borderDash: ({ p0DataIndex: from }) => (from && from < rows.length - 2 ? undefined : DOTTED),
      },
      pointRadius: ({ dataIndex }) => (dataIndex % Math.ceil(rows.length / MARKS_PER_LINE) ? 0 : 4),
    })),
    interaction: { mode: "index", intersect: false },
    title: ([mark]) => rows[mark.dataIndex][0],
    label: (mark) => `${rows[mark.dataIndex][mark.datasetIndex + 1]}: ${mark.dataset.label}`,
    stop: (index) => headings.map((_, datasetIndex) => ({ datasetIndex, index })),
  }),

  // A segment's last point is its middle, and any of its dots tells of the whole segment.
  dots: (headings, rows, columns, { dots, middles }) => ({
    datasets: headings.map((heading, row) => ({
      ...series(heading, headings),
      data: [...dots[row], middles[row]],
      pointRadius: (mark) => (isLast(mark) ? 9 : 3),
      pointHoverRadius: (mark) => (isLast(mark) ? 12 : 5),
      pointBorderWidth: (mark) => (isLast(mark) ? 2 : 1),
      pointBorderColor: (mark) => (isLast(mark) ? Chart.defaults.color : mark.dataset.borderColor),
    })),
    interaction: { mode: "nearest", intersect: false },
    filter: (_, place) => place === 0,
    title: ([mark]) => mark.dataset.label,
    label: (mark) => spelledOut(rows[mark.datasetIndex], columns),
    stop: (datasetIndex) => [{ datasetIndex, index: dots[datasetIndex].length }],
  }),
};

const isLast = ({ dataIndex, dataset }) => dataIndex === dataset.data.length - 1;
const spelledOut = (row, columns) => row.map((cell, at) => `${columns[at]}: ${cell}`).slice(1);

function scale({ title, end, ticks }, figure) {
  const labels = new Map(ticks);
  return {
    min: 0,
    max: end,
    title: { display: true, text: title },
    grid: { color: colourOf(figure, "--line") },
    afterBuildTicks: (axis) => (axis.ticks = ticks.map(([value]) => ({ value }))),
    ticks: { callback: (value) => labels.get(value).split(", "), maxRotation: 0 },
  };
}

function draw(figure) {
  const drawing = JSON.parse(figure.dataset.chart);
  const [canvas, table] = [figure.querySelector("canvas"), figure.querySelector("table")];
  const [columns, ...rows] = [...table.rows].map((row) => [...row.cells].map(textOf));
  const headings = [...table.querySelectorAll("[data-series]")];
  const { datasets, interaction, filter, title, label, stop } =
    KINDS[drawing.kind](headings, rows, columns, drawing);

  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type: "scatter" });
  const pointed = chart.tooltip?.getActiveElements() ?? [];
  const hidden = chart.data.datasets.filter((_, at) => !chart.isDatasetVisible(at));
  chart.data.datasets = datasets.map((dataset) => ({
    ...dataset,
    hidden: hidden.some((it) => it.label === dataset.label),
  }));
  chart.options = {
    animation: false,
    maintainAspectRatio: false,
    interaction,
    scales: { x: scale(drawing.axes.x, figure), y: scale(drawing.axes.y, figure) },
    plugins: {
      legend: { position: "bottom", align: "start", labels: { usePointStyle: true, boxHeight: 7 } },
      tooltip: { usePointStyle: true, filter, callbacks: { title, label } },
    },
  };
  point(chart, []); // The marks are made anew, and some of those that were pointed at may be gone.
  point(chart, pointed.filter(({ datasetIndex, index }) => datasets[datasetIndex]?.data[index]));

  const readOut = (wanted) => {
    const at = (canvas.dataset.stop = Math.max(0, Math.min(wanted, rows.length - 1)));
    point(chart, stop(at));
    figure.querySelector("output").value = [rows[at][0], ...spelledOut(rows[at], columns)].join(". ");
  };
  const current = () => Number(canvas.dataset.stop ?? 0);
  canvas.onfocus = () => canvas.matches(":focus-visible") && readOut(current());
  canvas.onblur = () => point(chart, []);
  canvas.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    readOut(current() + move);
  };
  if (canvas.matches(":focus-visible")) point(chart, stop(Math.min(current(), rows.length - 1)));
}

function point(chart, marks) {
  chart.setActiveElements(marks);
  chart.tooltip.setActiveElements(marks, { x: 0, y: 0 });
  chart.update();
}

function drawCharts() {
  Chart.defaults.color = colourOf(document.body, "--soft");
  for (const chart of Object.values(Chart.instances)) {
    if (!chart.canvas.isConnected) chart.destroy();
  }
  document.querySelectorAll("[data-chart]").forEach(draw);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
drawCharts();

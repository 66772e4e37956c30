"use strict";
// Text from dumps reaches the page only as text nodes, or through `plain` for Plotly, which reads some HTML.
const data = JSON.parse(document.getElementById("data").textContent);
const RED = "#d1495b", GREEN = "#3a9d6e", LINES = [RED, "#2a6fbb", "#e09f3e", "#7b5ea7", "#00798c"];
const FEW_REVIEWS = 10, ENOUGH_REVIEWS = 40;

const byId = (id) => document.getElementById(id);
const say = (key, values = {}) => (data.words[key] ?? key).replace(/\{(\w+)\}/g, (_, name) => values[name]);
const count = (n) => n.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const short = (text) => ([...text].length > 28 ? `${[...text].slice(0, 27).join("")}…` : text);
const plain = (text) => short(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const largest = (values, n) => [...values.keys()].filter((i) => values[i]).sort((a, b) => values[b] - values[a]).slice(0, n);
const periodName = (day) => day.slice(0, { week: 10, month: 7, year: 4 }[data.unit]);
const manySources = data.quality.sources.length > 1;

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, ...[cell].flat())));
const withSource = (source, name) => (manySources ? `${source} · ${name}` : name);

function productName(index) {
  const product = data.products[index];
  return product ? withSource(product[0], product[1] ?? say("no_product")) : say("other_products");
}

function showNothing(id, key = "nothing") {
  Plotly.purge(id);
  byId(id).replaceChildren(element("p", say(key)));
}

function plot(id, traces, layout) {
  Plotly.purge(id);
  byId(id).replaceChildren();
  const font = { family: getComputedStyle(document.body).fontFamily, size: 13, color: "#1f2933" };
  const usual = { font, margin: { l: 8, r: 8, t: 8, b: 8 }, showlegend: false, dragmode: false };
  Plotly.newPlot(id, traces, { ...usual, ...layout }, { displayModeBar: false, responsive: true });
}

/** Whether a row, which starts with its product and its period, passes the filters. */
function chosenRows() {
  const product = Number(byId("product").value);
  const [from, to] = [byId("from").selectedIndex, byId("to").selectedIndex].sort((a, b) => a - b);
  const allDates = from <= 0 && to === data.periods.length - 1;
  return ([p, period]) => (product < 0 || p === product) && (allDates || (period >= from && period <= to));
}

function sum(rows, key, column) {
  const sums = [];
  for (const cells of rows) if (cells[key] >= 0) sums[cells[key]] = (sums[cells[key]] ?? 0) + cells[column];
  return Array.from(sums, (n) => n ?? 0);
}

function showWorse() {
  const chosen = Number(byId("product").value);
  const indexOf = (rise) => data.products.findIndex(([source, id]) => source === rise.source && id === rise.product_id);
  const isChosen = (rise) => rise.product_id !== null && (indexOf(rise) < 0 ? data.products.length : indexOf(rise)) === chosen;
  const rises = data.rises.filter((rise) => chosen < 0 || isChosen(rise));
  const uncompared = new Set(data.not_compared.filter(([, product]) => chosen < 0 || product === chosen).map(([source]) => source));
  const warnings = uncompared.size ? [element("p", say("not_compared", { sources: [...uncompared].join(", ") }))] : [];
  if (!rises.length && warnings.length) return byId("worse").replaceChildren(...warnings);
  if (!rises.length) return showNothing("worse", (chosen < 0 ? data.tested.length : data.tested.includes(chosen)) ? "no_rise" : "too_few");
  const detail = (low, high, k, n) => element("small", ` (${percent(low)}–${percent(high)}) ${say("of", { k: count(k), n: count(n) })}`);
  const lines = rises.slice(0, 20).map((r) => row("td", [
    withSource(r.source, r.product_id ?? say("all_products")),
    data.categories[r.category],
    [percent(r.rate_before), detail(r.rate_before_low, r.rate_before_high, r.complaints_before, r.reviews_before)],
    [element("b", percent(r.rate)), detail(r.rate_low, r.rate_high, r.complaints, r.reviews)],
    r.until,
  ]));
  const head = row("th", ["product", "category", "before", "now", "until"].map((key) => say(key)));
  const more = rises.length > lines.length ? [element("small", say("more_rises", { n: data.n_rises }))] : [];
  byId("worse").replaceChildren(element("table", head, ...lines), ...more, ...warnings);
}

function showBars(id, counts, reviews, color) {
  const top = largest(counts, 8);
  if (!top.length) return showNothing(id);
  const x = top.map((c) => counts[c] / reviews);
  const text = top.map((c, n) => `${percent(x[n])} (${count(counts[c])})`);
  const bars = { type: "bar", orientation: "h", x, y: [...top.keys()], text, textposition: "outside", hoverinfo: "none", marker: { color } };
  plot(id, [bars], {
    height: 16 + 30 * top.length,
    xaxis: { visible: false, range: [0, 1.45 * x[0]] },
    yaxis: { ...labelled(top.map((c) => data.categories[c])), autorange: "reversed" },
  });
  byId(id).on("plotly_click", ({ points }) => {
    byId("category").value = top[points[0].pointIndex];
    showQuotes();
    byId("quotes").scrollIntoView({ behavior: "smooth" });
  });
}

/** An axis of positions with names, so that names which are equal or look like numbers stay apart. */
function labelled(names) {
  return { tickvals: [...names.keys()], ticktext: names.map(plain), ticks: "", ticklabelstandoff: 6, automargin: true, showgrid: false, zeroline: false };
}

function showHeat(totals, cells) {
  const reviews = sum(totals, 0, 2), products = largest(reviews, 15), categories = largest(sum(cells, 2, 3), 10);
  if (!categories.length) return showNothing("heat");
  const z = products.map((p) => {
    const complaints = sum(cells.filter((cell) => cell[0] === p), 2, 3);
    return categories.map((c) => (complaints[c] ?? 0) / reviews[p]);
  });
  const colorscale = [[0, "#fbf7f6"], [1, "#e0697a"]];
  const map = { type: "heatmap", z, zmin: 0, colorscale, showscale: false, xgap: 2, ygap: 2, texttemplate: "%{z:.1%}", hoverinfo: "none", textfont: { color: "#1f2933" } };
  const names = labelled(categories.map((c) => data.categories[c]));
  plot("heat", [map], {
    height: 64 + 32 * products.length,
    margin: { l: 8, r: 8, t: 48, b: 8 },
    xaxis: { ...names, ticktext: names.ticktext.map((name) => name.replace(/(.{1,12})( |$)/g, "$1<br>").slice(0, -4)), side: "top", tickangle: innerWidth < 900 ? "auto" : 0 },
    yaxis: { ...labelled(products.map((p) => `${short(productName(p))} (${count(reviews[p])})`)), autorange: "reversed" },
  });
}

function showTrend(totals, cells) {
  const byPeriod = sum(totals, 1, 2), first = byPeriod.findIndex((n) => n);
  if (first < 0) return showNothing("trend", totals.length ? "no_dates" : "nothing");
  // Thin periods are pooled, counting back from the newest, or the lines would show only noise.
  const span = byPeriod.length - first, filled = byPeriod.filter((n) => n).sort((a, b) => a - b);
  const step = Math.ceil(Math.min(ENOUGH_REVIEWS / filled[filled.length >> 1], span / 8));
  const starts = Array.from({ length: Math.ceil(span / step) }, (_, n) => byPeriod.length - step * (n + 1)).reverse();
  const pooled = (values) => starts.map((at) => values.slice(Math.max(at, 0), at + step).reduce((a, b) => a + b, 0));
  const reviews = pooled(byPeriod), x = starts.map((at) => periodName(data.periods[Math.max(at, first)]));
  const lines = largest(sum(cells, 2, 3), LINES.length).map((c, n) => {
    const complaints = pooled(sum(cells.filter((cell) => cell[2] === c), 1, 3));
    const y = reviews.map((total, at) => (total < FEW_REVIEWS ? null : complaints[at] / total));
    return { x, y, yaxis: "y2", name: plain(data.categories[c]), mode: "lines+markers", line: { color: LINES[n], width: 2 }, marker: { size: 6 } };
  });
  const volume = { type: "bar", x, y: reviews, name: say("reviews"), marker: { color: "#e8ebee" } };
  plot("trend", [volume, ...lines], {
    height: 340,
    hovermode: "x unified",
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: { type: "category", title: { text: step > 1 ? say(`${data.unit}s`, { n: step }) : say(data.unit), font: { size: 13 } }, nticks: 10, automargin: true },
    yaxis: { side: "right", showgrid: false, automargin: true, tickfont: { color: "#8b96a1" }, tickformat: ",~r" },
    yaxis2: { overlaying: "y", tickmode: "auto", tickformat: ".0%", hoverformat: ".1%", rangemode: "tozero", automargin: true, gridcolor: "#edf0f2" },
  });
}

function showQuotes() {
  const category = Number(byId("category").value);
  const quotes = data.quotes.filter(chosenRows()).filter((quote) => category < 0 || quote[2] === category);
  for (const side of ["negative", "positive"]) {
    const seen = new Set();
    const distinct = quotes.filter((quote) => quote[3] === side && !seen.has(quote[7]) && seen.add(quote[7]));
    const nodes = distinct.slice(0, 10).map(([product, , c, , day, rating, pieces]) => element(
      "blockquote",
      ...pieces.map((piece) => element({ a: "u", o: "mark", t: "span" }[piece[0]], piece.slice(1))),
      element("small", [data.categories[c], data.products[product]?.[1] && short(productName(product)), day, rating && `${+rating.toFixed(1)}★`].filter(Boolean).join(" · ")),
    ));
    byId(side).replaceChildren(...(nodes.length ? nodes : [element("p", say("nothing"))]));
  }
}

function showQuality() {
  for (const [name, rows] of Object.entries(data.quality)) {
    const known = !["sources", "models"].includes(name);
    const lines = rows.map(([key, n, ...more]) => row("td", [known ? say(key) : key, count(n), ...more.map((v) => v ?? "")]));
    byId("quality").append(element("div", element("h3", say(name)), lines.length ? element("table", ...lines) : say("none")));
  }
}

function show() {
  const totals = data.totals.filter(chosenRows()), cells = data.cells.filter(chosenRows());
  const reviews = totals.reduce((n, cell) => n + cell[2], 0);
  byId("counted").textContent = say("counted", { n: count(reviews) });
  showWorse();
  showBars("complaints", sum(cells, 2, 3), reviews, RED);
  showBars("praise", sum(cells, 2, 4), reviews, GREEN);
  showHeat(totals, cells);
  showTrend(totals, cells);
  showQuotes();
}

const listed = [...new Set(data.totals.map(([product]) => product))].sort((a, b) => a - b);
byId("product").append(new Option(say("all_products"), -1), ...listed.map((p) => new Option(productName(p), p)));
byId("category").append(new Option(say("all_categories"), -1), ...data.categories.map((name, c) => new Option(name, c)));
byId("from").append(...data.periods.map((day) => new Option(periodName(day))));
// A week is named by its first day at one end of the range, and by its last at the other.
const lastDay = (day) => new Date(Date.parse(day) + 6 * 864e5).toISOString().slice(0, 10);
byId("to").append(...data.periods.map((day) => new Option(data.unit === "week" ? lastDay(day) : periodName(day))));
byId("to").selectedIndex = data.periods.length - 1;
for (const label of document.querySelectorAll(".dated")) label.hidden = !data.periods.length;
byId("made").textContent = say("made", { number: data.commit.number, time: data.commit.time.slice(0, 16).replace("T", " ") });
byId("filters").addEventListener("change", show);
byId("category").addEventListener("change", showQuotes);
showQuality();
show();

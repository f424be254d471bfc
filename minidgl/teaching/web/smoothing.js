// Draws what oversmoothing.py prepared. The slider itself is made once, so that a drag is never cut short.
const PALETTE = "#3b82f6 #f97316 #16a34a #dc2626 #a855f7 #a16207 #ec4899 #0891b2 #84cc16 #78716c".split(" ");
const slider = make("input", {
  id: "k", type: "range", min: 0, max: data.ks.length - 1, value: 0, "aria-label": "K, the number of hops",
  oninput: () => draw(),
});
const shown = make("output", { for: "k" }), panes = make("div", { class: "panes" });
main.append(
  make("header", {}, make("h1", {}, "Drag K, the number of hops"),
    make("p", {}, "First linked nodes grow alike, which helps. Then all nodes do, which is over-smoothing.")),
  make("div", { class: "slider" }, shown, slider), panes);

// A node's features as a colour: grey is the average node.
const colour = ([a, b, c]) =>
  `oklab(${0.68 + 0.15 * Math.tanh(c / 50)} ${0.19 * Math.tanh(a / 35)} ${0.17 * Math.tanh(b / 35)})`;
const scaled = (value, size) => size / 2 + value * (size / 2 - 12);

function graph(points, width, height) {
  const reach = [0, 1].map((axis) => Math.max(0.2, ...data.at.map((p) => Math.abs(p[axis]))));
  const at = data.at.map(([x, y]) => [scaled(x / reach[0], width), scaled(y / reach[1], height)]);
  const d = data.edges.map(([u, v]) => `M${at[u]} L${at[v]}`).join(""), r = at.length > 50 ? 5 : 8;
  const part = at.length < data.nodes ? `${at.length} of the ${data.nodes.toLocaleString("en")} nodes` : "The graph";
  return [
    canvas(width, height, "the graph, coloured by features", make("path", { class: "link", d }),
      ...at.map(([cx, cy], v) => make("circle", { class: "member", cx, cy, r, fill: colour(points[v]) }))),
    make("figcaption", {}, `${part}. Alike features have alike colours.`),
  ];
}

function cloud(points, width, height) {
  const fill = (v) => (data.labels ? PALETTE[data.labels[v] % PALETTE.length] : colour(points[v]));
  const key = (data.classes?.length <= PALETTE.length ? data.classes : []).map((name, i) =>
    make("span", {}, make("span", { style: `color: ${PALETTE[i]}` }, "● "), `class ${name}`));
  const part = points.length < data.nodes ? `The features of ${points.length} nodes` : "The features";
  return [
    canvas(width, height, "the features, as points", ...points.map(([x, y], v) => make("circle", {
      class: "point", cx: scaled(x / 100, width), cy: scaled(y / 100, height), r: points.length > 100 ? 2.5 : 5,
      fill: fill(v), opacity: 0.8,
    }))),
    make("figcaption", {}, `${part}, on their two main axes.`, make("span", { class: "key" }, ...key)),
  ];
}

function chart(index, width) {
  const top = Math.max(1, ...data.series.flatMap(([, values]) => values)), height = 150;
  const x = (i) => 36 + (i * (width - 56)) / Math.max(1, data.ks.length - 1);
  const y = (value) => height - 26 - (value / top) * (height - 40);
  const every = Math.ceil((widthOf(String(data.ks.at(-1))) + 6) / (x(1) - x(0)));
  const text = (x, y, value) => make("text", { class: "soft", x, y }, String(value));
  return [
    canvas(width, height, "the figures for each K",
      make("path", { class: "axis", d: `M${x(0)},${y(top)} V${y(0)} H${width - 20} M${x(index)},${y(top)} V${y(0)}` }),
      text(16, y(0), 0), text(16, y(1), 1),
      ...data.ks.flatMap((k, i) => (i % every ? [] : [text(x(i), height - 11, k)])),
      ...data.series.flatMap(([, values], s) => [
        make("path", { class: `series tint${s}`, d: "M" + values.map((v, i) => [x(i), y(v)]).join(" L") }),
        make("circle", { class: `mark tint${s}`, cx: x(index), cy: y(values[index]), r: 4 }),
      ])),
    make("figcaption", {}, "The figures, against K."),
  ];
}

function draw() {
  const index = slider.valueAsNumber, figures = [0, 1, 2].map(() => make("figure", {}));
  shown.textContent = `K = ${data.ks[index]}`;
  slider.setAttribute("aria-valuetext", shown.textContent);
  const rows = data.series.map(([name, values], s) =>
    make("tr", { class: `tint${s}` }, make("td", {}, name), make("td", {}, values[index].toFixed(3))));
  panes.replaceChildren(...figures, make("section", {},
    make("table", {}, make("tbody", { class: "figures" }, ...rows)),
    make("p", {}, "Two nodes differ by 1 − the cosine similarity of their features.")));
  const width = widthIn(figures[0]), height = Math.min(320, Math.round(width * 0.7));
  figures[0].append(...graph(data.points[index], width, height));
  figures[1].append(...cloud(data.points[index], width, height));
  figures[2].append(...chart(index, width));
}

start(draw);

// Draws the trail that receptive_field.py prepared: a path from the output down, and one node's table.
const state = { path: [], depth: 0, open: false };

// Go to `key`, at `depth` of the path. Below it, the path takes the strongest senders.
function go(depth, key) {
  if (state.path[depth] !== key) {
    state.path = [...state.path.slice(0, depth), key];
    for (let next; (next = data.stops[state.path.at(-1)].senders[0]); ) state.path.push(next[0]);
  }
  Object.assign(state, { depth, open: false });
}

function visit(depth, key) {
  go(depth, key);
  redraw();
  if (document.activeElement === document.body) document.getElementById(`stop-${depth}-${key}`)?.focus();
  say(data.stops[key].title);
}

// A row for each layer of the path, with as many of the senders to the node above as fit.
function picture(width) {
  const [lines, marks] = [[], []], pitch = 116;
  let above;
  state.path.forEach((key, depth) => {
    const all = depth ? data.stops[state.path[depth - 1]].senders : [[key, null]];
    const words = ([k, share]) => [short(data.stops[k].name, 9), share === null ? "" : String(share)];
    const cell = Math.max(30, ...all.slice(0, 9).concat(all.filter(([k]) => k === key)).flatMap(words).map(widthOf)) + 16;
    const row = all.slice(0, Math.max(1, Math.min(9, Math.floor(width / cell))));
    if (!row.some(([k]) => k === key)) row[row.length - 1] = all.find(([k]) => k === key);
    const [y, largest] = [depth * pitch + 42, Math.abs(all[0][1]) || 1];
    const titles = [...new Set(row.map(([k]) => data.stops[k].layer))].join(", ");
    const count = row.length < all.length ? `: top ${row.length}` : "";
    const title = short(titles, Math.floor((width - 20) / widthOf("m")) - count.length) + count;
    const half = widthOf(title) / 2 + 3, from = above;
    marks.push(patch("value", { x: half + 4, y: y - 28, w: half, h: 8 }, title));
    row.forEach((sender, i) => {
      const [[k, share], [name, number]] = [sender, words(sender)];
      const [x, w] = [(width * (i + 0.5)) / row.length, Math.max(14, widthOf(name) / 2 + 6)];
      const side = share < 0 ? "against" : "", kind = k !== key ? "" : depth === state.depth ? "chosen" : "near";
      if (k === key) above = [x, y + (depth ? 34 : 14)];
      if (from) {
        const d = `M${from} C${from[0]},${y - 50} ${x},${y - 70} ${x},${y - 40} V${y - 14}`;
        const thickness = 1 + (6 * Math.abs(share)) / largest;
        lines.push(make("path", { d, class: `share ${side} ${kind && "followed"}`, "stroke-width": thickness }));
        marks.push(patch(`carried ${side}`, { x, y: y + 25, w: widthOf(number) / 2 + 2, h: 8 }, number));
      }
      marks.push(make("g", {
        id: `stop-${depth}-${k}`, class: `node ${kind} ${side}`, "aria-pressed": String(kind === "chosen"),
        ...pressable(data.stops[k].title, () => visit(depth, k)),
      },
      make("rect", { x: x - w, y: y - 14, width: 2 * w, height: 28, rx: 14 }),
      make("text", { class: "name", x, y }, name)));
    });
  });
  return [
    canvas(width, state.path.length * pitch - 28, "the layers", ...lines, ...marks),
    make("figcaption", {}, "Click a node to follow it. Under it is what it gives the node above: blue adds, red takes away. " +
      "It may send to other nodes too, so the row below it splits its whole share, as in its table."),
  ];
}

function table(stop) {
  const row = (cells, kind = "td") => make("tr", {}, ...cells.map((cell, i) =>
    make(kind, { "data-head": (i > 0 && stop.head[i]) || false }, cell)));
  const rows = stop.rows.slice(0, state.open ? undefined : data.rows).map(([first, ...cells], i) => {
    const key = stop.senders[i]?.[0];
    return row([key ? make("button", { id: `row-${key}`, onclick: () => visit(state.depth + 1, key) }, first) : first, ...cells]);
  });
  const button = (text) => make("button", {
    id: "more", "aria-expanded": String(state.open), onclick: () => { state.open = !state.open; redraw(); },
  }, text);
  if (stop.more.length && !state.open) rows.push(row([button(stop.more[0]), ...stop.more.slice(1)]));
  if (stop.beyond.length && state.open) rows.push(row(stop.beyond));
  if (stop.more.length && state.open) rows.push(row([button("show fewer")]));
  return make("table", {}, make("thead", {}, row(stop.head, "th")), make("tbody", {}, ...rows),
    make("tfoot", {}, ...stop.total.map((cells) => row(cells))));
}

function draw() {
  const stop = data.stops[state.path[state.depth]], figure = make("figure", {});
  main.replaceChildren(
    make("header", {}, make("h1", {}, data.headline),
      make("p", {}, "A node's share of that number is its values times their gradients.")),
    make("div", { class: "pair" }, figure,
      make("section", {}, make("h2", {}, stop.title), make("p", {}, stop.caption), table(stop))));
  figure.append(...picture(widthIn(figure)));
}

go(0, data.top);
const redraw = start(draw);

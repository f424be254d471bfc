// Draws the steps that page.py prepared.
const STAGES = ["Message", "Reduce", "Update", "Combine", "Backward"];
const MAX_LABELS = 48;
const state = { step: 0, stage: "Message", key: data.steps[0]?.start, column: null, open: false };

function go(change) {
  const moved = "step" in change && change.step !== state.step;
  if (moved && data.steps[change.step].space !== data.steps[state.step].space) state.key = null;
  if (moved || "stage" in change) state.column = null;
  Object.assign(state, change);
  redraw();
  if (document.activeElement === document.body) // its button has just been disabled
    document.getElementById(state.stage)?.focus({ preventScroll: true });
  say(document.querySelector("h2")?.textContent ?? "");
}

const stagesOf = (step) =>
  STAGES.filter((stage) => step.nodes.some((n) => n.panels.some((p) => p.title === stage)));

// The stage before or after this one, going on into the neighbouring step.
function neighbour(by) {
  const all = data.steps.flatMap((s, step) => stagesOf(s).map((stage) => ({ step, stage })));
  return all[all.findIndex((x) => x.step === state.step && x.stage === state.stage) + by];
}

// A box is a centre and half its width and height.
const areApart = (a, b, gap) =>
  Math.abs(a.x - b.x) >= a.w + b.w + gap || Math.abs(a.y - b.y) >= a.h + b.h + gap;

// Room in a picture, in which no two boxes ever overlap.
class Room {
  constructor(width, height) {
    Object.assign(this, { width, height, taken: [] });
  }

  isFree({ x, y, w, h }, gap) {
    const inside = x - w >= 2 && x + w <= this.width - 2 && y - h >= 2 && y + h <= this.height - 2;
    return inside && this.taken.every((other) => areApart({ x, y, w, h }, other, gap));
  }

  // The first free one of `wishes`; or else the free place nearest the first, in a taller picture
  // if need be.
  take(w, h, wishes, gap = 2) {
    let box = wishes.map(([x, y]) => ({ x, y, w, h })).find((b) => this.isFree(b, gap));
    const distance = ({ x, y }) => Math.hypot(x - wishes[0][0], y - wishes[0][1]);
    for (w = Math.min(w, this.width / 2 - 4); !box; this.height += box ? 0 : 2 * h + gap)
      for (let y = h + 2; y < this.height; y += 4)
        for (let x = w + 2; x < this.width; x += 4) {
          const other = { x, y, w, h, moved: true };
          if ((!box || distance(other) < distance(box)) && this.isFree(other, gap)) box = other;
        }
    this.taken.push(box);
    return box;
  }
}

function placeNodes(nodes, room) {
  const h = nodes.length > 14 ? 12 : 15;
  const halves = nodes.map((node) => Math.max(h, widthOf(short(node.name)) / 2 + 7));
  const spread = (axis, size, margin) => {
    const values = nodes.map((node) => node.at[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const part = (value) => (high - low < 0.2 ? 0.5 : (value - low) / (high - low));
    return values.map((value) => margin + part(value) * (size - 2 * margin));
  };
  const xs = spread(0, room.width, Math.max(44, ...halves.map((w) => w + 6)));
  const ys = spread(1, room.height, 56);
  return new Map(nodes.map((node, i) => [node.key, room.take(halves[i], h, [[xs[i], ys[i]]], 6)]));
}

// A curve from box a to box b, and the places along it that suit a label, best first.
function curve(a, b, bend) {
  if (a === b) { // a loop, on the side that `a.free` points to
    const at = (turn, reach) =>
      [a.x + (a.w + reach) * Math.cos(a.free + turn), a.y + (a.h + reach) * Math.sin(a.free + turn)];
    const r = 34 + Math.abs(bend) / 2, on = at(0, 0.6 * r);
    const d = `M${at(-0.4, 1)} C${at(-0.6, r)} ${at(0.6, r)} ${at(0.4, 1)}`;
    const places = (w) => [[Math.cos(a.free), Math.sin(a.free)], [0, 1], [0, -1], [1, 0], [-1, 0]]
      .map(([dx, dy]) => [on[0] + dx * (w + 3), on[1] + dy * 11]);
    return { d, length: 0, places, on };
  }
  const length = Math.hypot(b.x - a.x, b.y - a.y) || 1;
  const x = (a.x + b.x) / 2 + (bend * (a.y - b.y)) / length;
  const y = (a.y + b.y) / 2 + (bend * (b.x - a.x)) / length;
  const [p, q] = [a, b].map((box) => {
    const t = 1 / (Math.hypot((x - box.x) / (box.w + 2), (y - box.y) / (box.h + 2)) || 1);
    return [box.x + t * (x - box.x), box.y + t * (y - box.y)];
  });
  const at = (t) => [x, y].map((c, i) => (1 - t) ** 2 * p[i] + 2 * t * (1 - t) * c + t * t * q[i]);
  const parts = [0.4, 0.3, 0.5, 0.2, 0.6, 0.12, 0.7]; // edges crowd together at their tips
  return { d: `M${p} Q${x},${y} ${q}`, length, places: () => parts.map(at), on: at(0.4), tip: at(1 - Math.min(0.5, 6 / length)) };
}

// Eight directions out of a node, those farthest from its edges and from the frame first.
function openings(step, boxes, key, room) {
  const { x, y, w, free } = boxes.get(key);
  const taken = step.edges.filter(([, u, v]) => u === key || v === key).flatMap(([, u, v]) => {
    const other = boxes.get(u === key ? v : u);
    return u === v ? free ?? [] : Math.atan2(other.y - y, other.x - x);
  });
  if (x - w < 30) taken.push(Math.PI);
  if (x + w > room.width - 30) taken.push(0);
  const crowding = (angle) => Math.max(-1, ...taken.map((a) => Math.cos(a - angle)));
  return [6, 2, 0, 4, 7, 5, 1, 3].map((i) => (i * Math.PI) / 4).sort((a, b) => crowding(a) - crowding(b));
}

const columnOf = (panel) => Math.max(0, panel.head.indexOf(state.column)) || panel.drawn;

// The text for each edge of the panels: a whole cell if there is room, or else its first number.
function carried(panels, drawn, width) {
  const cells = panels.flatMap((panel) =>
    panel.edges.map((id, row) => [id, panel.rows[row][columnOf(panel)]])).filter(([id]) => drawn.has(id));
  const most = cells.length > 6 || width < 400 ? 12 : 18;
  const cut = cells.some(([, text]) => text.length > most);
  return new Map(cells.map(([id, text]) => [id, cut ? text.replace(/,.*/, ", …]") : text]));
}

function picture(step, panels, width) {
  const column = Math.max(...[-1, 1].map((x) => step.nodes.filter((n) => n.at[0] === x).length));
  const least = step.nodes.length > 12 ? 480 : width < 400 && step.nodes.length > 4 ? 400 : 300;
  const crowd = Math.max(least, 34 * column + 80, 180 + (step.nodes.length * 5000) / width);
  const room = new Room(width, Math.round(crowd)), boxes = placeNodes(step.nodes, room);
  for (const [key, box] of boxes) box.free = openings(step, boxes, key, room)[0];
  const texts = carried(panels, new Set(step.edges.map(([id]) => id)), width);
  const back = state.stage === "Backward", pairs = new Set(step.edges.map(([, u, v]) => `${u} ${v}`));
  const seen = new Map(), near = new Set(), under = [], over = [], hot = [], labels = [];
  for (const [id, u, v] of step.edges) {
    const repeat = seen.get(`${u} ${v}`) ?? 0;
    seen.set(`${u} ${v}`, repeat + 1);
    const bend = 30 * Math.min(repeat, 4) + (u !== v && pairs.has(`${v} ${u}`) ? 12 : 0);
    const [a, b] = [boxes.get(u), boxes.get(v)], isHot = texts.has(id);
    const line = back && isHot ? curve(b, a, -bend) : curve(a, b, bend);
    const tint = tintOf(step.offsets.findLastIndex((start) => start <= id));
    const path = make("path", { d: line.d, id: `edge-${id}`, class: `edge ${isHot ? "hot" : ""} ${tint}` });
    if (tint) path.style.markerEnd = `url(#${tint})`;
    (isHot ? over : under).push(path);
    if (!isHot) continue;
    near.add(u).add(v);
    hot.push([id, line, tint]);
    if (line.tip) room.taken.push({ x: line.tip[0], y: line.tip[1], w: 3, h: 3 }); // the arrow's head
    if (state.stage === "Message" || back) {
      const motion = make("animateMotion", { path: line.d, dur: "1.6s", repeatCount: 3, fill: "freeze" });
      over.push(make("circle", { class: `packet ${tint}`, r: 3.5 }, motion));
    }
  }
  const labelled = hot.length <= MAX_LABELS;
  hot.sort(([, a], [, b]) => a.length - b.length); // a short edge has the least choice
  for (const [id, { places, on: [x1, y1] }, tint] of labelled ? hot : []) {
    const w = widthOf(texts.get(id)) / 2 + 3, box = room.take(w, 8, places(w));
    // A label that had to leave its edge is tied to it by a line.
    if (box.moved) over.push(make("line", { class: "tie", x1, y1, x2: box.x, y2: box.y }));
    labels.push(patch(`carried ${tint}`, box, texts.get(id)));
  }
  // A node's value goes only where it is plainly that node's. The table has it in any case.
  let valued = false;
  for (const { key, value } of state.stage === "Message" && step.nodes.length <= 14 ? step.nodes : []) {
    if (!value || (width <= 400 && !near.has(key))) continue;
    const own = boxes.get(key), w = widthOf(value) / 2 + 3;
    const box = openings(step, boxes, key, room).map((angle) => ({
      x: own.x + Math.round(Math.cos(angle)) * (own.w + w + 3),
      y: own.y + Math.round(Math.sin(angle)) * (own.h + 11), w, h: 8,
    })).find((b) => room.isFree(b, 2) && [...boxes.values()].every((n) => n === own || areApart(b, n, 14)));
    if (!box) continue;
    room.taken.push(box);
    labels.push(patch("value", box, value));
    valued = true;
  }
  const nodes = step.nodes.map(({ key, name, type }) => {
    const [fill, marker] = step.types[type] ?? [];
    const { x, y, w, h } = boxes.get(key), kind = key === state.key ? "chosen" : near.has(key) ? "near" : "";
    return make("g", {
      id: `node-${key}`, class: `node ${kind} ${fill ? "typed" : ""}`, "aria-pressed": String(key === state.key),
      ...pressable(`node ${name}`, () => go({ key })),
    },
    make("rect", { x: x - w, y: y - h, width: 2 * w, height: 2 * h, rx: marker === "s" ? 3 : h, style: fill ? `fill: ${fill}` : false }),
    make("text", { class: "name", x, y }, short(name)));
  });
  const arrow = (id, size) => make("marker", {
    id, class: id, viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: size, markerHeight: size,
    markerUnits: "userSpaceOnUse", orient: "auto",
  }, make("path", { d: "M0,1 L10,5 L0,9 z" }));
  const defs = make("defs", {}, arrow("plain", 8), arrow("hot", 12), ...[...new Set(step.tints)].map((i) => arrow(`tint${i}`, 11)));
  const notes = [
    "Click a node.", step.note, valued ? `Beside a node: ${step.sent}.` : "",
    labelled ? "" : "Too many edges to label: see the table.",
  ];
  return [
    canvas(width, room.height, "the graph", defs, ...under, ...over, ...nodes, ...labels),
    make("figcaption", {}, legend(step), labelled && hot.length ? chooser(panels) : "", notes.join(" ")),
  ];
}

const tintOf = (part) => (data.steps[state.step].relations[part] ? `tint${data.steps[state.step].tints[part]}` : "");

// The look of each type of node and of each relation.
const legend = (step) => make("span", { class: "key" },
  ...Object.entries(step.types).filter(([, [fill]]) => fill).map(([type, [fill, marker]]) => make("span", {},
    make("i", { class: "swatch", style: `background: ${fill}; border-radius: ${marker === "s" ? 2 : 6}px` }), short(type, 20))),
  ...step.relations.slice(0, 8).map((name, i) => name && make("b", { class: tintOf(i) }, `→ ${short(name.split(":")[0], 20)}`)));

// Says which column is written on the edges, and lets the reader choose another.
function chooser(panels) {
  panels = panels.filter((panel) => panel.edges.length);
  const used = [...new Set(panels.map((panel) => panel.head[columnOf(panel)]))].join("; ");
  const headings = [...new Set([...panels.flatMap((panel) => panel.head.slice(1)), used])];
  const onchange = (event) => go({ column: headings[event.target.selectedIndex] });
  return make("label", {}, "On the edges: ", make("select", { id: "column", onchange },
    ...headings.map((text) => make("option", { selected: text === used }, text))));
}

function table(panel, index) {
  const row = (cells, id, kind = "td") => {
    const point = (on) => () => document.getElementById(`edge-${id}`)?.classList.toggle("pointed", on);
    const span = cells.length === 1 && Math.max(2, panel.head.length);
    return make("tr", { onmouseenter: point(true), onmouseleave: point(false) }, ...cells.map((cell, i) =>
      make(kind, { colspan: span, "data-head": (i > 0 && panel.head[i]) || false }, cell)));
  };
  const shown = state.open ? panel.rows : panel.rows.slice(0, data.rows);
  const rows = shown.map((cells, i) => row(cells, panel.edges[i]));
  const button = (text) => make("button", {
    id: `more-${index}`, "aria-expanded": String(state.open), onclick: () => go({ open: !state.open }),
  }, text);
  if (panel.more.length && !state.open) rows.push(row([button(panel.more[0]), ...panel.more.slice(1)]));
  if (panel.beyond.length && state.open) rows.push(row(panel.beyond));
  if (panel.more.length && state.open) rows.push(row([button("show fewer")]));
  if (!panel.edges.length) rows.push(...panel.rows.slice(shown.length).map((cells) => row(cells)));
  return make("table", {},
    panel.head.length ? make("thead", {}, row(panel.head, null, "th")) : "",
    make("tbody", {}, ...rows), make("tfoot", {}, ...panel.total.map((cells) => row(cells))));
}

function header(step) {
  const options = data.steps.map((s, i) => make("option", { selected: i === state.step },
    `Step ${i + 1} of ${data.count}: ${s.title} ${s.origin}`));
  const onchange = (event) => go({ step: event.target.selectedIndex });
  return make("header", {},
    options.length > 1 ? make("select", { id: "step", "aria-label": "step", onchange }, ...options) : "",
    make("h1", {}, step.title), step.origin && make("p", {}, step.origin));
}

function controls(stages) {
  const move = (id, text, to) => make("button", { id, disabled: !to, onclick: () => go(to) }, text);
  const tab = (stage, i) => make("button", {
    id: stage, "aria-pressed": String(stage === state.stage), onclick: () => go({ stage }),
  }, `${i + 1} ${stage}`);
  return make("nav", { "aria-label": "stages" },
    move("previous", "‹ Previous", neighbour(-1)), ...stages.map(tab), move("next", "Next ›", neighbour(1)));
}

function draw() {
  const step = data.steps[state.step];
  if (!step) return main.replaceChildren(make("p", {}, data.nothing));
  const stages = stagesOf(step);
  if (!stages.includes(state.stage)) state.stage = STAGES[0];
  if (!step.nodes.some((node) => node.key === state.key)) state.key = step.start;
  const node = step.nodes.find((node) => node.key === state.key);
  const panels = node?.panels.filter((panel) => panel.title === state.stage) ?? [];
  const tables = panels.flatMap((panel, i) => [
    step.relations[panel.part] ? make("h3", { class: tintOf(panel.part) }, step.relations[panel.part]) : "",
    make("p", {}, panel.caption), make("div", { class: tintOf(panel.part) }, table(panel, i)),
  ]);
  const figure = make("figure", {});
  const body = !node ? make("p", {}, step.note) : make("div", { class: "pair" }, figure,
    make("section", {}, make("h2", {}, `${state.stage} at node ${node.name}`),
      ...(panels.length ? tables : [make("p", {}, node.note)])));
  const route = step.route.flatMap(([label, text]) => [
    make("dt", label.startsWith(" ") ? { class: "under" } : {}, label.trim()),
    make("dd", {}, text),
  ]);
  document.body.dataset.stage = state.stage;
  main.replaceChildren(header(step), controls(stages), body, make("dl", {}, ...route));
  if (node) figure.append(...picture(step, panels, widthIn(figure)));
}

document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const taken = event.target.tagName === "SELECT" || event.altKey || event.metaKey;
  if (by && !taken && neighbour(by)) go(neighbour(by));
});
const redraw = start(draw);

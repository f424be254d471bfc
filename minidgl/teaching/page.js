// Draws what page.py prepared. Strings only ever become text nodes, never markup.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const STAGES = ["Message", "Reduce", "Update", "Backward"];
const SVG = new Set("svg defs marker path g rect circle text animateMotion".split(" "));
const [WIDTH, HEIGHT, MARGIN] = [440, 360, 46];
const state = { step: 0, stage: "Message", key: data.steps[0]?.start };

function make(tag, attributes, ...children) {
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function go(change) {
  const focused = document.activeElement.id;
  Object.assign(state, change);
  draw();
  document.getElementById(focused)?.focus({ preventScroll: true });
}

const stagesOf = (step) =>
  STAGES.filter((stage) => step.nodes.some((n) => n.panels.some((p) => p.title === stage)));

// The stage before or after this one, going on into the neighbouring step.
function neighbour(by) {
  const all = data.steps.flatMap((s, step) => stagesOf(s).map((stage) => ({ step, stage })));
  return all[all.findIndex((x) => x.step === state.step && x.stage === state.stage) + by];
}

// Each node's centre and half its width and height, filling the picture.
function boxes(nodes) {
  const spread = (axis, size) => {
    const values = nodes.map((node) => node.at[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const part = (value) => (high - low < 0.2 ? 0.5 : (value - low) / (high - low));
    return values.map((value) => MARGIN + part(value) * (size - 2 * MARGIN));
  };
  const [xs, ys] = [spread(0, WIDTH), spread(1, HEIGHT)];
  const h = nodes.length > 14 ? 10 : 15;
  return new Map(nodes.map((node, i) => {
    const w = Math.max(h, 4 * short(node.name).length + h - 8);
    return [node.key, { x: xs[i], y: ys[i], w, h }];
  }));
}

const short = (name) => (name.length > 10 ? name.slice(0, 9) + "…" : name);

// A curve from box a to box b, and a point on it for a label.
function curve(a, b, bend) {
  if (a === b) {
    const [top, r] = [a.y - a.h, 24 + Math.abs(bend) / 2];
    const d = `M${a.x - 5},${top} C${a.x - r},${top - r} ${a.x + r},${top - r} ${a.x + 5},${top}`;
    return { d, x: a.x, y: top - r * 0.75 - 9 };
  }
  const length = Math.hypot(b.x - a.x, b.y - a.y) || 1;
  const x = (a.x + b.x) / 2 + (bend * (a.y - b.y)) / length;
  const y = (a.y + b.y) / 2 + (bend * (b.x - a.x)) / length;
  const rim = (box) => {
    const t = 1 / (Math.hypot((x - box.x) / (box.w + 2), (y - box.y) / (box.h + 2)) || 1);
    return `${box.x + t * (x - box.x)},${box.y + t * (y - box.y)}`;
  };
  const d = `M${rim(a)} Q${x},${y} ${rim(b)}`;
  return { d, x: (a.x + b.x + 2 * x) / 4, y: (a.y + b.y + 2 * y) / 4 };
}

// Text on a patch of its own: an edge that showed between two numbers would read as a minus.
function tag(kind, x, y, text) {
  const width = 7.9 * text.length + 4;
  return make("g", { class: kind },
    make("rect", { x: x - width / 2, y: y - 8, width, height: 16, rx: 4 }),
    make("text", { x, y }, text));
}

// A place for a node's value: on the side that is farthest from its edges.
function beside(step, box, node) {
  const { x, y, w, h } = box.get(node.key), half = 4 * node.value.length;
  const taken = step.edges.filter(([, u, v]) => u === node.key || v === node.key).map(([, u, v]) => {
    const other = box.get(u === node.key ? v : u);
    return u === v ? -Math.PI / 2 : Math.atan2(other.y - y, other.x - x);
  });
  const places = [[0, h + 11], [0, -h - 11], [-w - half - 5, 0], [w + half + 5, 0]]
    .filter(([dx]) => dx === 0 || Math.abs(x + dx - WIDTH / 2) + half < WIDTH / 2);
  const crowding = ([dx, dy]) => Math.max(0, ...taken.map((a) => Math.cos(a - Math.atan2(dy, dx))));
  const [dx, dy] = places.reduce((best, p) => (crowding(p) < crowding(best) - 0.01 ? p : best));
  return [x + dx, y + dy];
}

function picture(step, panel) {
  const box = boxes(step.nodes), hot = panel?.edges ?? [], back = state.stage === "Backward";
  const pairs = new Set(step.edges.map(([, u, v]) => `${u} ${v}`));
  const seen = new Map(), near = new Set(), under = [], over = [], labels = [], values = [];
  const column = panel?.head.findLastIndex((heading) => !heading.startsWith("∂ edge"));
  const carried = panel?.rows.map((cells) => cells.at(column)) ?? [];
  const legible = step.nodes.length <= 14 && carried.every((s) => s.length <= 16 && !s.includes("…"));
  for (const [id, u, v] of step.edges) {
    const repeat = seen.get(`${u} ${v}`) ?? 0;
    seen.set(`${u} ${v}`, repeat + 1);
    const bend = 30 * repeat + (u !== v && pairs.has(`${v} ${u}`) ? 12 : 0);
    const row = hot.indexOf(id), [a, b] = [box.get(u), box.get(v)];
    const { d, x, y } = back && row >= 0 ? curve(b, a, -bend) : curve(a, b, bend);
    const path = make("path", { d, id: `edge-${id}`, class: row < 0 ? "edge" : "edge hot" });
    (row < 0 ? under : over).push(path);
    if (row < 0) continue;
    near.add(u).add(v);
    if (state.stage !== "Reduce") {
      const motion = make("animateMotion", { path: d, dur: "1.6s", repeatCount: "indefinite" });
      over.push(make("circle", { class: "packet", r: 4 }, motion));
    }
    if (legible && carried[row]) labels.push(tag("carried", x, y, carried[row]));
  }
  const nodes = step.nodes.map((node) => {
    const { x, y, w, h } = box.get(node.key), choose = () => go({ key: node.key });
    const kind = node.key === state.key ? "chosen" : near.has(node.key) ? "near" : "";
    if (node.value && state.stage === "Message" && step.nodes.length <= 14)
      values.push(tag("value", ...beside(step, box, node), node.value));
    return make("g", {
      id: `node-${node.key}`, class: `node ${kind}`, role: "button", tabindex: 0,
      "aria-label": `node ${node.name}`, onclick: choose,
      onkeydown: (event) => ["Enter", " "].includes(event.key) && choose(),
    },
    make("rect", { x: x - w, y: y - h, width: 2 * w, height: 2 * h, rx: h }),
    make("text", { class: "name", x, y }, short(node.name)));
  });
  const arrow = (id, size) => make("marker", {
    id, viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: size, markerHeight: size,
    markerUnits: "userSpaceOnUse", orient: "auto",
  }, make("path", { d: "M0,1 L10,5 L0,9 z" }));
  return make("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    make("defs", {}, arrow("plain", 8), arrow("hot", 12)),
    ...under, ...values, ...over, ...nodes, ...labels);
}

function table(panel) {
  const row = (kind, cells, id) => {
    const point = (on) => () =>
      document.getElementById(`edge-${id}`)?.classList.toggle("pointed", on);
    const events = { onmouseenter: point(true), onmouseleave: point(false) };
    return make("tr", events, ...cells.map((cell) => make(kind, {}, cell)));
  };
  return make("table", {},
    make("thead", {}, row("th", panel.head)),
    make("tbody", {}, ...panel.rows.map((cells, i) => row("td", cells, panel.edges[i]))),
    make("tfoot", {}, ...panel.total.map((cells) => row("td", cells))));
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
  return make("nav", {},
    move("previous", "‹ Previous", neighbour(-1)), ...stages.map(tab), move("next", "Next ›", neighbour(1)));
}

function draw() {
  const step = data.steps[state.step];
  if (!step) return document.body.replaceChildren(make("p", {}, data.nothing));
  const stages = stagesOf(step);
  if (!stages.includes(state.stage)) state.stage = STAGES[0];
  if (!step.nodes.some((node) => node.key === state.key)) state.key = step.start;
  const node = step.nodes.find((node) => node.key === state.key);
  const panel = node?.panels.find((panel) => panel.title === state.stage);
  const main = !node ? make("p", {}, step.note) : make("main", {},
    make("figure", {}, picture(step, panel), make("figcaption", {}, `Click a node. ${step.note}`)),
    make("section", { "aria-live": "polite" },
      make("h2", {}, `${state.stage} at node ${node.name}`),
      make("p", {}, panel?.caption ?? node.note), panel ? table(panel) : ""));
  const route = step.route.flatMap(([label, text]) => [make("dt", {}, label), make("dd", {}, text)]);
  document.body.dataset.stage = state.stage;
  document.body.replaceChildren(header(step), controls(stages), main, make("dl", {}, ...route));
}

document.onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target.id !== "step" && neighbour(by)) go(neighbour(by));
};
draw();

// In a frame, tell the notebook how tall to make it: on each change, and when it first asks.
const reportHeight = () => parent.postMessage(document.body.offsetHeight, "*");
if (parent !== window) {
  new ResizeObserver(reportHeight).observe(document.body);
  window.onmessage = reportHeight;
}

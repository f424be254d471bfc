// What the pages share. Strings only ever become text nodes, never markup.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const SVG = new Set("svg defs marker path g rect circle line text animateMotion".split(" "));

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

const say = (text) => (document.getElementById("spoken").textContent = text);
const short = (name, most = 12) => {
  const letters = [...name];
  return letters.length > most ? letters.slice(0, most - 1).join("") + "…" : name;
};

// Pictures are drawn at the size at which they are shown, so their type never shrinks.
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `bold 12px ${getComputedStyle(document.body).getPropertyValue("--mono")}`;
const widthOf = (text) => ruler.measureText(text).width;
const widthIn = (figure) => Math.max(200, figure.clientWidth);
const canvas = (width, height, label, ...children) =>
  make("svg", { width, height, role: "group", "aria-label": label }, ...children);

// Text on a patch of its own: an edge that showed between two numbers would read as a minus.
const patch = (kind, { x, y, w, h }, text) =>
  make("g", { class: kind },
    make("rect", { x: x - w, y: y - h, width: 2 * w, height: 2 * h, rx: 4 }),
    make("text", { x, y }, text));

// What makes a part of a picture a button. Every other key keeps its meaning, Tab above all.
const pressable = (label, action) => ({
  role: "button", tabindex: 0, "aria-label": label, onclick: action,
  onkeydown: (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  },
});

// A table that is too wide first wraps its cells, and if that is not enough gives each row a card of its own.
function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    const overflows = () => table.offsetWidth > table.parentElement.clientWidth;
    if (overflows()) table.className = "wrapped";
    const squeezed = table.className && table.tBodies[0].rows[0]?.offsetHeight > 50; // three lines
    if (overflows() || squeezed) table.className = "cards";
  }
}

// Draw now and at each new width. The function returned draws again, and keeps the focus.
function start(draw) {
  const redraw = () => {
    const focused = document.activeElement.id;
    main.style.minHeight = `${main.offsetHeight}px`; // or the page would scroll while it is empty
    draw();
    fitTables();
    main.style.minHeight = "";
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  };
  redraw();
  const misfit = (svg) => Math.abs(svg.width.baseVal.value - widthIn(svg.parentElement)) > 1;
  const refit = () => [...main.querySelectorAll("svg")].some(misfit) && redraw();
  new ResizeObserver(() => setTimeout(refit)).observe(main);
  return redraw;
}

// In a frame, tell the notebook how tall to make it: on each change, and when it first asks.
if (parent !== window) {
  const report = () => parent.postMessage(document.body.offsetHeight, "*");
  new ResizeObserver(report).observe(document.body);
  window.onmessage = () => {
    // It will follow, so a scroll bar would only flash by and squeeze the picture.
    document.documentElement.style.overflowY = "hidden";
    report();
  };
} else document.documentElement.style.scrollbarGutter = "stable";

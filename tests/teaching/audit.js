// Measures what the browser has laid out. It shares no geometry with the pages that it checks.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const rect = (element) => element.getBoundingClientRect();
const meet = (a, b) =>
  Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5 &&
  Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;
const within = (a, b) =>
  a.left > b.left - 1 && a.right < b.right + 1 && a.top > b.top - 1 && a.bottom < b.bottom + 1;

function contrast(...colours) {
  const [a, b] = colours.map((colour) => {
    const [r, g, b] = colour.match(/[\d.]+/g).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  });
  return Math.max(a / b, b / a);
}

function faultsNow() {
  const found = [], root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) found.push("the page scrolls sideways");
  for (const svg of all("svg")) {
    const texts = all("text", svg).map((text) => [text, rect(text)]);
    const patches = all("g > rect", svg).map((patch) => [patch.parentNode, rect(patch)]);
    texts.forEach(([text, box], i) => {
      const note = (fault) => found.push(`"${text.textContent}" ${fault}`);
      const style = getComputedStyle(text), under = text.parentNode.querySelector(":scope > rect");
      const ground = under ? getComputedStyle(under).fill : getComputedStyle(svg).backgroundColor;
      if (!within(box, rect(svg))) note("is clipped");
      if (parseFloat(style.fontSize) * text.getScreenCTM().a < 11) note("is too small");
      if (contrast(style.fill, ground) < 4.5) note("is faint");
      if (texts.slice(0, i).some(([, other]) => meet(box, other))) note("meets another label");
      if (patches.some(([g, other]) => g !== text.parentNode && meet(box, other))) note("is covered");
    });
    const [edges, labels] = [".edge.hot", ".carried"].map((kind) => all(kind, svg).length);
    if (labels < edges && edges <= 48) found.push("an edge has no label");
  }
  for (const cell of all("td, th, dd, h1, h2, h3, p:not(#spoken), figcaption, select, button")) {
    const room = rect(cell.closest("section, figure") ?? document.body);
    if (!cell.offsetWidth || !cell.textContent) continue;
    const spills = cell.tagName !== "SELECT" && cell.scrollWidth > cell.clientWidth + 1;
    if (spills || !within(rect(cell), room)) found.push(`"${cell.textContent}" is cut off`);
    if (cell.matches("button, select")) continue;
    if (contrast(getComputedStyle(cell).color, getComputedStyle(root).backgroundColor) < 4.5)
      found.push(`"${cell.textContent}" is faint`);
  }
  return found;
}

// Work every control, as a reader would, and look after each.
function everyState(everyNode) {
  const found = new Set();
  const look = () => faultsNow().forEach((fault) => found.add(`${all("h2")[0]?.textContent}: ${fault}`));
  const press = (id) => document.getElementById(id)?.dispatchEvent(new MouseEvent("click"));
  const ids = (selector) => all(selector).map((element) => element.id);
  const each = (id, count, action, kind = "change", field = "selectedIndex") => {
    for (let i = 0; i < count; i++) {
      const control = document.getElementById(id);
      if (control) control[field] = i;
      control?.dispatchEvent(new Event(kind));
      action();
    }
  };
  const options = (id) => all(`#${id} option`).length;
  look();
  if (all("#k").length) each("k", +all("#k")[0].max + 1, look, "input", "value");
  else if (!all("nav").length) {
    const down = (depth) => ids(`[id^=stop-${depth}-]`).forEach((id) => (press(id), look(), down(depth + 1)));
    down(0);
  } else
    each("step", options("step") || 1, () => {
      const [opened] = ids(".node.chosen");
      for (const stage of ids("nav [aria-pressed]")) {
        press(stage);
        for (const node of everyNode ? ids(".node") : [opened]) press(node), look();
        press(opened);
        each("column", options("column"), look);
        press("more-0"), look(), press("more-0");
      }
    });
  return [...found];
}

// Building blocks.

const MAX_LISTED = 200;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

const byId = (id) => document.getElementById(id);
const drawnFrom = new WeakMap();

// Strings among the children become text nodes. Nothing here parses HTML.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Redrawing only what changed keeps the reader's focus. What is being selected waits for a later refresh.
function redraw(node, data, build) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(node) === signature || drawnFrom.has(node) && holdsSelection(node)) return;
  drawnFrom.set(node, signature);
  node.replaceChildren(...build());
}

// Gives a container these children. One that is there already does not move, so it keeps the focus.
function arrange(container, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...container.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = container.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else container.insertBefore(node, next);
  }
}

// Keeps one element for each key. build(item, before) gets the element that the key had, if any.
function drawList(list, items, { build, key = JSON.stringify, whenEmpty }) {
  const before = drawnFrom.get(list) ?? new Map();
  const nodes = new Map(items.slice(0, MAX_LISTED).map((item) => [key(item), build(item, before.get(key(item)))]));
  const hidden = items.length - MAX_LISTED;
  const note = hidden > 0 ? `and ${hidden} more, which a search finds` : !items.length && whenEmpty;
  drawnFrom.set(list, nodes);
  arrange(list, [...nodes.values(), ...(note ? [el("li", "muted", note)] : [])]);
}

// On a narrow screen each cell shows its heading.
function table(headings, cellRows) {
  const cell = (content, column) => {
    const node = el("td", "", content);
    node.dataset.heading = headings[column];
    return node;
  };
  return el("table", "",
    el("thead", "", el("tr", "", ...headings.map((heading) => el("th", "", heading)))),
    el("tbody", "", ...cellRows.map((cells) => el("tr", "", ...cells.map(cell)))));
}

const badge = (kind) => el("span", `badge ${kind}`, kind);
const slot = (state, title = "") => Object.assign(el("i", `slot ${state}`), { title });
const identifier = (id) => id && Object.assign(el("code", UUID.test(id) ? "id" : "", id), { title: id });
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fullName = (item) => `${item.namespace || "*"}/${item.service ?? "*"}`;

// Clock times, not ages, so that a browser with a wrong clock misleads nobody.
function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : date.toLocaleDateString("en", { month: "short", day: "numeric" }) + " ";
  return day + date.toTimeString().slice(0, 8);
}

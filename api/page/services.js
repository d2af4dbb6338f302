// The table of services.

const MAX_DRAWN_SLOTS = 40;
const HEALTHS = ["up", "starting", "down", "drained", "leaving"];

// By service and backend.
let rows = new Map();

const countOf = (servers, health) => servers.filter((server) => server.health === health).length;

function trouble({ servers, problems, canary, maintenance, waiting }) {
  // Between two deploys a canary has no instance, and neither has a service that has scaled to zero.
  const isIdle = maintenance || !servers.length && (canary || waiting !== undefined);
  if (isIdle && !problems.length) return "";
  if (problems[0]?.severity === "error" || (countOf(servers, "down") && !countOf(servers, "up"))) return "error";
  return problems.length || countOf(servers, "down") || !countOf(servers, "up") ? "warning" : "";
}

function healthSummary(servers) {
  if (!servers.length) return "no instances";
  if (countOf(servers, "unknown")) return `${servers.length}\u00a0unknown`;
  return HEALTHS.filter((health) => health === "up" || countOf(servers, health))
    .map((health) => `${countOf(servers, health)}\u00a0${health}`).join(", ");
}

function slotStrip(service) {
  if (!service.slots) return el("span", "slots", "not in HAProxy yet");
  const placed = service.servers.filter((server) => server.name);
  // If some must go undrawn, let it be healthy ones.
  if (placed.length > MAX_DRAWN_SLOTS) placed.sort((a, b) => (a.health === "up") - (b.health === "up"));
  const marks = Array.from({ length: Math.min(service.slots, MAX_DRAWN_SLOTS) }, (_, i) =>
    placed[i] ? slot(placed[i].health, `${placed[i].name} ${placed[i].address} ${placed[i].health}`) : slot("free", "free"));
  const strip = el("span", "slots", ...marks, service.slots > marks.length && `+${service.slots - marks.length}`);
  return Object.assign(strip, { role: "img", ariaLabel: `${placed.length} of ${service.slots} slots used` });
}

function summaryCells(service) {
  return [
    el("span", "name", el("span", "muted", `${service.namespace}/`), el("b", "", service.service),
      service.stale && badge("old"), service.canary && badge("canary"), service.showSource && el("span", "badge", service.source)),
    el("span", "routes", service.routes.join(", ")),
    el("span", trouble(service) === "error" ? "bad" : "", healthSummary(service.servers)),
    trafficCell(service.traffic),
    slotStrip(service),
    ...service.problems.slice(0, 1).map(({ severity, message }) => el("span", `cause ${severity}`, message)),
  ];
}

function serverCells(server) {
  return [
    server.name ? el("code", "", server.name) : "waiting for a slot",
    el("code", "", server.address),
    el("span", "health", slot(server.health), server.health, server.backup && badge("backup"), server.canary && badge("canary")),
    String(server.weight), server.job, server.group, identifier(server.allocation), identifier(server.node), server.detail,
  ];
}

// found holds the positions of the servers that the search has found.
function detailParts(service, found) {
  const facts = [
    ["Backend", el("code", "", service.backend)],
    ["Routes", service.routes.join(", ") || "none"],
    ["Check", service.check || "none"],
    ["Traffic", service.traffic ? trafficSummary(service.traffic) : "none in the last minutes"],
    ["Slots", `${service.servers.filter((server) => server.name).length} of ${service.slots} used`],
  ];
  const headings = ["Slot", "Address", "Health", "Weight", "Job", "Group", "Allocation", "Node", "Detail"];
  const servers = table(headings, service.servers.map(serverCells));
  for (const at of found) servers.tBodies[0].rows[at].className = "found";
  return [
    ...service.problems.map(({ severity, message }) => el("p", "own-problem", badge(severity), message)),
    el("dl", "", ...facts.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)])),
    ...(service.traffic ? [largeChart(service.traffic)] : []),
    service.servers.length
      ? el("div", "card wide", servers)
      : el("p", "muted", "This backend has no instances."),
  ];
}

function newRow() {
  const row = { summary: el("summary"), detail: el("div", "detail"), found: [] };
  row.node = el("details", "", row.summary, row.detail);
  row.node.addEventListener("toggle", () => drawRow(row));
  return row;
}

function drawRow({ node, summary, detail, service, found }) {
  node.className = `service ${trouble(service)} ${service.stale ? "stale" : ""}`;
  redraw(summary, service, () => summaryCells(service));
  if (node.open) redraw(detail, [service, found], () => detailParts(service, found));
}

// A row lives as long as its service, and so stays open across refreshes.
function drawServices(services) {
  const previous = rows;
  rows = new Map();
  for (const service of services) {
    const key = JSON.stringify([service.source, service.namespace, service.service, service.backend]);
    const row = Object.assign(previous.get(key) ?? newRow(), { service });
    row.found = row.found.filter((at) => at < service.servers.length);
    rows.set(key, row);
    drawRow(row);
  }
  arrange(byId("services"), [...rows.values()].map((row) => row.node));
}

// A row opens when the search comes to find one of its servers.
function markFound(row, query) {
  const found = row.service.servers.flatMap((server, at) => (query.marks(row.service, server) ? [at] : []));
  if (found.join() === row.found.join()) return;
  row.found = found;
  row.node.open ||= found.length > 0;
  drawRow(row);
}

// Hides the rows that don't match, and returns the services of the others.
function filterServices(query) {
  const onlyTroubled = byId("troubled").checked;
  const shown = [];
  for (const row of rows.values()) {
    const { node, service } = row;
    node.hidden = !query.matches(serviceTexts(service), askedRoutes(service)) || (onlyTroubled && !trouble(service));
    if (!node.hidden) shown.push(service);
    markFound(row, query);
  }
  byId("service-count").textContent = shown.length === rows.size ? shown.length : `${shown.length} of ${rows.size}`;
  return shown;
}

function showService(name) {
  byId("search").value = name;
  applySearch();
  const own = [...rows.values()].filter(({ service }) => fullName(service) === name);
  for (const { node } of own) node.open = true;
  const target = own[0]?.summary ?? byId("left-out");
  target.focus();
  target.scrollIntoView({ block: "center" });
}

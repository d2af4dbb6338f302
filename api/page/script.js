"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 10000;
const MAX_DRAWN_SLOTS = 40;
const MAX_LISTED = 200;
const HEALTHS = ["up", "starting", "down", "drained", "leaving"];
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

// Under the page's own path, wherever a host has mounted it. The origin leaves
// out any credentials in the address bar, which fetch refuses.
const SOURCES_URL = location.origin + location.pathname.replace(/\/*$/, "/") + "v3/service_discovery/nomad";

const byId = (id) => document.getElementById(id);

// What the last good refresh found, and the service rows by key.
let view = null;
let rows = new Map();
const drawnFrom = new WeakMap();

// Reading

async function getJSON(url) {
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(body.message ?? reply.statusText), { status: reply.status });
}

// A source whose status cannot be read becomes a problem and hides no other.
async function readStatus(source) {
  const blank = { source, problems: [], services: [], left_out: [], events: [] };
  try {
    return { ...blank, ...(await getJSON(`${SOURCES_URL}/${encodeURIComponent(source.id)}/status`)) };
  } catch (error) {
    if (!error.status) throw error;
    if (error.status === 404) return null; // deleted since it was listed
    return { ...blank, problems: [{ severity: "error", message: `Its status cannot be read: ${error.message}` }] };
  }
}

async function readView() {
  const statuses = (await Promise.all((await getJSON(SOURCES_URL)).map(readStatus))).filter(Boolean);
  const collect = (list) => statuses.flatMap(({ source, [list]: items }) =>
    (items ?? []).map((item) => ({ ...item, source: source.name ?? source.id })));
  const serviceKey = (item) => JSON.stringify([item.source, item.namespace, item.service]);

  const problems = collect("problems").sort((a, b) => (b.severity === "error") - (a.severity === "error"));
  const severities = new Map(problems.toReversed().map((problem) => [serviceKey(problem), problem.severity]));
  const services = collect("services").map((service) => ({
    ...service,
    routes: service.routes ?? [],
    servers: service.servers ?? [],
    severity: severities.get(serviceKey(service)),
    showSource: statuses.length > 1,
  }));
  // Every source reports the same reloads.
  const events = new Map(collect("events").map((event) => [JSON.stringify([event.time, event.backend, event.message]), event]));
  return {
    time: new Date(),
    statuses,
    problems,
    services,
    leftOut: collect("left_out").sort((a, b) => Boolean(a.filtered) - Boolean(b.filtered)),
    events: [...events.values()].sort((a, b) => Date.parse(b.time) - Date.parse(a.time)),
  };
}

// Building blocks

// Strings among the children become text nodes. Nothing here parses HTML.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// Redrawing only what changed keeps the reader's selection and focus.
function redraw(node, data, build) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(node) === signature) return;
  drawnFrom.set(node, signature);
  node.replaceChildren(...build());
}

function drawList(id, items, build, whenEmpty) {
  const shown = items.slice(0, MAX_LISTED);
  const hidden = items.length - shown.length;
  redraw(byId(id), [shown, hidden, whenEmpty], () => [
    ...shown.map(build),
    ...(hidden ? [el("li", "muted", `and ${hidden} more`)] : []),
    ...(items.length ? [] : [el("li", "muted", whenEmpty)]),
  ]);
}

function table(headings, cellRows) {
  const row = (tag, cells) => el("tr", "", ...cells.map((cell) => el(tag, "", cell)));
  return el("table", "", el("thead", "", row("th", headings)), el("tbody", "", ...cellRows.map((cells) => row("td", cells))));
}

const badge = (kind) => el("span", `badge ${kind}`, kind);
const slot = (state, title = "") => Object.assign(el("i", `slot ${state}`), { title });
const identifier = (id) => id && Object.assign(el("code", UUID.test(id) ? "id" : "", id), { title: id });
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fullName = (item) => `${item.namespace ?? "*"}/${item.service ?? "*"}`;

// Clock times, not ages, so that a browser with a wrong clock misleads nobody.
function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : date.toLocaleDateString("en", { month: "short", day: "numeric" }) + " ";
  return day + date.toTimeString().slice(0, 8);
}

// Services

const countOf = (servers, health) => servers.filter((server) => server.health === health).length;

function trouble(service) {
  const { servers, severity } = service;
  if (severity === "error" || (countOf(servers, "down") && !countOf(servers, "up"))) return "error";
  return severity || countOf(servers, "down") || !countOf(servers, "up") ? "warning" : "";
}

function healthSummary(servers) {
  if (!servers.length) return "no instances";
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
      service.canary && badge("canary"), service.showSource && el("span", "badge", service.source)),
    el("span", "routes", service.routes.join(", ")),
    el("span", trouble(service) === "error" ? "bad" : "", healthSummary(service.servers)),
    slotStrip(service),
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

function detailParts(service) {
  const facts = [
    ["Backend", el("code", "", service.backend)],
    ["Routes", service.routes.join(", ") || "none"],
    ["Check", service.check || "none"],
    ["Slots", `${service.servers.filter((server) => server.name).length} of ${service.slots} used`],
  ];
  const headings = ["Slot", "Address", "Health", "Weight", "Job", "Group", "Allocation", "Node", "Detail"];
  return [
    el("dl", "", ...facts.flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)])),
    service.servers.length
      ? el("div", "card wide", table(headings, service.servers.map(serverCells)))
      : el("p", "muted", "This backend has no instances."),
  ];
}

function newRow() {
  const row = { summary: el("summary"), detail: el("div", "detail") };
  row.node = el("details", "", row.summary, row.detail);
  row.node.addEventListener("toggle", () => drawRow(row));
  return row;
}

function drawRow({ node, summary, detail, service }) {
  node.className = `service ${trouble(service)}`;
  redraw(summary, service, () => summaryCells(service));
  if (node.open) redraw(detail, service, () => detailParts(service));
}

function searchText(service) {
  const ofServers = service.servers.flatMap((s) => [s.address, s.job, s.group, s.allocation, s.node]);
  return [service.source, fullName(service), service.backend, ...service.routes, ...ofServers].join(" ").toLowerCase();
}

// A row lives as long as its service, and so stays open across refreshes.
function drawServices() {
  const previous = rows;
  rows = new Map();
  for (const service of view.services) {
    const key = JSON.stringify([service.source, service.namespace, service.service, service.backend]);
    const row = Object.assign(previous.get(key) ?? newRow(), { service, text: searchText(service) });
    rows.set(key, row);
    drawRow(row);
  }
  for (const [key, row] of previous) {
    if (!rows.has(key)) row.node.remove();
  }
  const container = byId("services");
  let next = container.firstChild;
  for (const { node } of rows.values()) {
    if (node === next) next = next.nextSibling;
    else container.insertBefore(node, next);
  }
}

// The other sections

function problemItem(problem) {
  let subject = el("b", "", problem.namespace ? fullName(problem) : problem.source);
  if (problem.service) {
    subject = el("button", "", fullName(problem));
    subject.addEventListener("click", () => showService(problem));
  }
  return el("li", "", badge(problem.severity), el("span", "", subject, problem.message));
}

function showService(problem) {
  byId("search").value = fullName(problem);
  for (const { node, service } of rows.values()) {
    if (fullName(service) === fullName(problem)) node.open = true;
  }
  applySearch();
}

const leftOutItem = (entry) => el("li", "", badge(entry.filtered ? "filtered" : "rejected"),
  el("span", "", el("b", "", fullName(entry)), entry.reason, entry.allocation && el("code", "", `allocation ${entry.allocation}`)));

const eventItem = (event) => el("li", "", el("time", "", clock(event.time)), badge(event.kind),
  el("span", "", event.message, event.backend && el("code", "", event.backend)));

function sourceCells({ source, ...status }) {
  const { reachable, reloads } = status.haproxy ?? {};
  const reloadCount = Object.values(reloads ?? {}).reduce((sum, count) => sum + count, 0);
  return [
    source.name ?? source.id,
    source.port && !/:\d+\/*$/.test(source.address) ? `${source.address}:${source.port}` : source.address,
    source.namespace,
    status.watch_mode ?? "unknown",
    status.last_sync ? clock(status.last_sync) : "never",
    status.haproxy ? `${reachable ? "reachable" : "unreachable"}, ${plural(reloadCount, "reload")}` : "unknown",
    status.last_error ? `${status.last_error_at ? clock(status.last_error_at) : ""} ${status.last_error}` : "none",
  ];
}

function drawSources() {
  const cells = view.statuses.map(sourceCells);
  redraw(byId("sources"), cells, () => [cells.length
    ? table(["Source", "Nomad", "Namespace", "Watch", "Last sync", "HAProxy", "Last error"], cells)
    : el("p", "empty", "No sources are configured. Add one to the config file, or over REST.")]);
}

function applySearch() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.includes(word));
  const onlyTroubled = byId("troubled").checked;

  const backends = new Set();
  let shown = 0;
  for (const { node, service, text } of rows.values()) {
    node.hidden = !matches(text) || (onlyTroubled && !trouble(service));
    if (node.hidden) continue;
    shown++;
    backends.add(service.backend);
  }
  byId("service-count").textContent = shown === rows.size ? shown : `${shown} of ${rows.size}`;
  byId("no-services").hidden = shown > 0;
  byId("no-services").textContent = rows.size ? "No service matches." : "No services yet.";

  const leftOut = view.leftOut.filter((entry) => matches([entry.source, fullName(entry), entry.allocation, entry.reason].join(" ").toLowerCase()));
  byId("left-out-count").textContent = leftOut.length || "";
  drawList("left-out", leftOut, leftOutItem, view.leftOut.length ? "Nothing matches." : "Nothing is left out.");

  const events = view.events.filter((event) => backends.has(event.backend) || matches([event.backend, event.message].join(" ").toLowerCase()));
  drawList("events", events, eventItem, view.events.length ? "Nothing matches." : "Nothing has happened yet.");
}

function draw() {
  const { problems, services, statuses, time } = view;
  const servers = services.flatMap((service) => service.servers);
  document.title = `${problems.length ? `(${problems.length}) ` : ""}haproxy-nomad`;
  byId("totals").textContent = [
    plural(statuses.length, "source"),
    plural(services.length, "service"),
    `${countOf(servers, "up").toLocaleString("en")} of ${plural(servers.length, "server")} up`,
  ].join(" · ");
  byId("updated").textContent = `Updated ${clock(time)}`;
  byId("problem-count").textContent = problems.length || "";
  drawList("problems", problems, problemItem, "No problems.");
  drawServices();
  drawSources();
  applySearch();
  byId("main").hidden = false;
}

// Refreshing

function showFailure(error) {
  byId("offline").hidden = !error;
  byId("main").classList.toggle("stale", Boolean(error));
  if (!error) return;
  const cause = error.status ? `The daemon answers ${error.status}: ${error.message}.` : "The daemon is unreachable.";
  byId("offline").textContent = `${cause} ${view ? `This is the state as of ${clock(view.time)}. ` : ""}Retrying…`;
  document.title = "(no data) haproxy-nomad";
}

async function refresh() {
  if (document.hidden && view) {
    document.addEventListener("visibilitychange", refresh, { once: true });
    return;
  }
  await update().finally(() => setTimeout(refresh, REFRESH_MS));
}

async function update() {
  try {
    view = await readView();
  } catch (error) {
    showFailure(error);
    return;
  }
  showFailure(null);
  draw();
}

byId("search").addEventListener("input", applySearch);
byId("troubled").addEventListener("change", applySearch);
refresh();

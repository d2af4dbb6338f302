// What is left out, events, entrypoints, certificates and sources.

const leftOutItem = (entry, before) => before ?? el("li", "", badge(entry.filtered ? "filtered" : "rejected"),
  el("span", "", el("b", "", fullName(entry)), entry.reason, entry.allocation && el("code", "", `allocation ${entry.allocation}`)));

const eventItem = (event, before) => before ?? el("li", "", el("time", "", clock(event.time)), badge(event.kind),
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

function drawSources(statuses) {
  const cells = statuses.map(sourceCells);
  redraw(byId("sources"), cells, () => [cells.length
    ? table(["Source", "Nomad", "Namespace", "Watch", "Last sync", "HAProxy", "Last error"], cells)
    : el("p", "empty", "No sources are configured. Add one to the config file, or over REST.")]);
}

const entrypointCells = ({ name, bind, tls, unbound, traffic }) => [
  name, bind.join(", "), tls ? "yes" : "no",
  unbound ? el("span", "bad", `HAProxy does not listen on ${unbound.join(", ")}`) : trafficCell(traffic),
];

function expiry(notAfter) {
  if (!notAfter) return "";
  return Date.parse(notAfter) < Date.now() ? el("span", "bad", notAfter.slice(0, 10), " ", el("span", "badge error", "expired")) : notAfter.slice(0, 10);
}

const certificateCells = (c) => [
  c.host, c.issuer, expiry(c.not_after),
  c.ordering ? ["being ordered", c.last_error].filter(Boolean).join(": ") : c.file ?? "by ACME",
];

// Its section shows only while it has rows.
function drawTable(id, headings, items, cellsOf) {
  const more = items.length > MAX_LISTED && `and ${items.length - MAX_LISTED} more, which a search finds`;
  byId(id).parentElement.hidden = !items.length;
  redraw(byId(id), items, () => [table(headings, items.slice(0, MAX_LISTED).map(cellsOf)), ...(more ? [el("p", "empty", more)] : [])]);
}

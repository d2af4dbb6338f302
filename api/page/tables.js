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

const entrypointCells = ({ name, bind, tls }) => [name, bind.join(", "), tls ? "yes" : "no"];

const certificateCells = (c) => [
  c.host, c.issuer, c.not_after?.slice(0, 10),
  c.ordering ? ["being ordered", c.last_error].filter(Boolean).join(": ") : c.file ?? "by ACME",
];

// Its section shows only while it has rows.
function drawTable(id, headings, cells) {
  const more = cells.length > MAX_LISTED && `and ${cells.length - MAX_LISTED} more, which a search finds`;
  byId(id).parentElement.hidden = !cells.length;
  redraw(byId(id), cells, () => [table(headings, cells.slice(0, MAX_LISTED)), ...(more ? [el("p", "empty", more)] : [])]);
}

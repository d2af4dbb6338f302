// Draws the page, and keeps it fresh.

const REFRESH_MS = 2000;

// What the last good refresh found.
let view = null;

function applySearch() {
  const query = newQuery(byId("search").value);
  const shown = filterServices(query);
  const names = new Set(shown.map(fullName));
  const backends = new Set(shown.map((service) => service.backend));
  const orNoMatch = (all, whenNone) => (all.length ? "Nothing matches." : whenNone);

  // A problem of a whole source concerns every service, so no search hides it.
  const problems = view.problems.filter((p) => !p.namespace || names.has(fullName(p)) || query.matches([p.source, fullName(p), p.message]));
  const total = view.problems.length;
  byId("problem-count").textContent = problems.length === total ? total || "" : `${problems.length} of ${total}`;
  drawProblems(problems, orNoMatch(view.problems, "No problems."));

  const leftOut = view.leftOut.filter((entry) => query.matches(leftOutTexts(entry), entry.hosts?.split(/\s*,\s*/)));
  byId("left-out-count").textContent = leftOut.length || "";
  drawList(byId("left-out"), leftOut, { build: leftOutItem, whenEmpty: orNoMatch(view.leftOut, "Nothing is left out.") });

  const [absent] = query.isEmpty ? [] : leftOut;
  byId("no-services").hidden = shown.length > 0;
  byId("no-services").textContent = absent ? `${fullName(absent)} is left out: ${absent.reason}` : rows.size ? "No service matches." : "No services yet.";

  const events = view.events.filter((event) => backends.has(event.backend) || query.matches([event.backend, event.message]));
  drawList(byId("events"), events, { build: eventItem, whenEmpty: orNoMatch(view.events, "Nothing has happened yet.") });

  const certificates = view.certificates.filter((c) => query.matches([c.host, c.issuer, c.file], [c.host]));
  drawTable("certificates", ["Host", "Issuer", "Expires", "Note"], certificates, certificateCells);
}

function staleness({ source, stale, last_sync: lastSync, haproxy }) {
  const asOf = lastSync && haproxy?.reachable ? ` Its services are shown as of ${clock(lastSync)}.` : "";
  return `Source ${source.name ?? source.id} is out of date: ${stale}.${asOf}`;
}

function totals({ statuses, services }) {
  const servers = services.flatMap((service) => service.servers);
  const state = countOf(servers, "unknown")
    ? `${plural(servers.length, "server")} of unknown state`
    : `${countOf(servers, "up").toLocaleString("en")} of ${plural(servers.length, "server")} up`;
  return [plural(statuses.length, "source"), plural(services.length, "service"), state].join(" · ");
}

function showBanner(text) {
  byId("offline").hidden = !text;
  // A screen reader reads it out at each change.
  if (byId("offline").textContent !== text) byId("offline").textContent = text;
}

function draw() {
  const { problems, services, statuses, time } = view;
  // The rows of a disabled source are marked, and say nothing about the others.
  const enabled = statuses.filter((status) => status.watch_mode !== "disabled");
  const stale = (enabled.length ? enabled : statuses).filter((status) => status.stale);
  const syncs = stale.map((status) => Date.parse(status.last_sync)).filter(Boolean);
  showBanner(stale.map(staleness).join(" "));
  document.title = `${problems.length ? `(${problems.length}) ` : ""}haproxy-nomad`;
  byId("totals").textContent = totals(view);
  byId("updated").textContent = !stale.length ? `Updated ${clock(time)}` : syncs.length ? `Nomad as of ${clock(Math.min(...syncs))}` : "Out of date";
  drawServices(services);
  drawTable("entrypoints", ["Name", "Bind", "TLS", "Traffic"], view.entrypoints, entrypointCells);
  drawSources(statuses);
  applySearch();
  byId("main").hidden = false;
}

function showFailure(error) {
  let cause = error.status ? `The daemon answers ${error.status}: ${error.message}.` : "The daemon is unreachable.";
  if (error.status === 401) cause = "You are no longer logged in: reload the page.";
  showBanner(`${cause} ${view ? `This is the state as of ${clock(view.time)}. ` : ""}Retrying…`);
  document.title = "(no data) haproxy-nomad";
}

async function update() {
  let failure;
  view = await readView().catch((error) => {
    failure = error;
    return view;
  });
  byId("main").classList.toggle("stale", Boolean(failure));
  if (failure) showFailure(failure);
  else draw();
}

async function refresh() {
  if (document.hidden && view) {
    document.addEventListener("visibilitychange", refresh, { once: true });
    return;
  }
  await update().finally(() => setTimeout(refresh, REFRESH_MS));
}

byId("search").addEventListener("input", () => {
  byId("explanation").replaceChildren();
  applySearch();
});
byId("troubled").addEventListener("change", applySearch);
byId("explain").addEventListener("submit", explain);
refresh();

// Reads the API into one view. The page's scripts are joined into one, and share their names.

const TIMEOUT_MS = 10000;

// Under the page's own path, wherever a host has mounted it. The origin leaves
// out any credentials in the address bar, which fetch refuses.
const API_URL = location.origin + location.pathname.replace(/\/*$/, "/") + "v3";
const SOURCES_URL = `${API_URL}/service_discovery/nomad`;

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
  const collect = (list) => statuses.flatMap(({ source, stale, [list]: items }) =>
    (items ?? []).map((item) => ({ ...item, source: source.name ?? source.id, stale })));
  const serviceKey = (item) => JSON.stringify([item.source, item.namespace, item.service]);

  const problems = collect("problems").sort((a, b) => (b.severity === "error") - (a.severity === "error"));
  const problemsOf = new Map();
  for (const problem of problems) {
    problemsOf.set(serviceKey(problem), [...problemsOf.get(serviceKey(problem)) ?? [], problem]);
  }
  const services = collect("services").map((service) => ({
    ...service,
    routes: service.routes ?? [],
    servers: service.servers ?? [],
    problems: (problemsOf.get(serviceKey(service)) ?? []).filter(({ backend }) => !backend || backend === service.backend),
    showSource: statuses.length > 1,
  }));
  // Every source reports the same reloads.
  const events = new Map(collect("events").map(({ time, kind, backend, message }) =>
    [JSON.stringify([time, backend, message]), { time, kind, backend, message }]));
  return {
    time: new Date(),
    statuses,
    problems,
    services,
    entrypoints: statuses[0]?.entrypoints ?? [],
    certificates: statuses[0]?.certificates ?? [],
    leftOut: collect("left_out").sort((a, b) => Boolean(a.filtered) - Boolean(b.filtered)),
    events: [...events.values()].sort((a, b) => Date.parse(b.time) - Date.parse(a.time)),
  };
}

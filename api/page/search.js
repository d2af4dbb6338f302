// The search takes what a log line holds.

// A line of the access log holds much that no service has, so only its backend and slot count, or else its allocation or host.
function wordsOf(text) {
  const field = (name) => text.match(new RegExp(`"${name}":"([^"]+)"`))?.[1];
  const words = text.split(/\s+/).filter(Boolean);
  const [, backend, server] = text.match(/(nomad-backend-[\w.-]+)(\/srv_\d+)?/) ?? [];
  if (field("frontend")) return [field("allocation") ?? backend ?? field("host") ?? text];
  if (backend && words.length > 3) return [backend + (server ?? "")];
  const [, host] = text.match(/<nosrv> .* (\S+) "[a-z]+ /) ?? [];
  return host ? [host] : words;
}

// A word matches if the text has it, or if it is a URL or a host that one of the routes serves.
function newQuery(text) {
  const words = wordsOf(text.toLowerCase());
  return {
    isEmpty: !words.length,
    matches: (texts, routes = []) => {
      if (!words.length) return true;
      const all = texts.join(" ").toLowerCase();
      return words.every((word) => all.includes(word) || routes.some((route) => serves(route.toLowerCase(), word)));
    },
    // Only a word that tells servers apart marks one.
    marks: (service, server) => words.some((word) => word.length >= 8 &&
      ([`${service.backend}/${server.name}`, server.address].some((own) => own.toLowerCase() === word) || server.allocation?.startsWith(word))),
  };
}

// A route that was refused is no longer among its service's.
const askedRoutes = (service) => [...service.routes, ...service.problems.map(refusedRoute).filter(Boolean)];
const refusedRoute = ({ subject }) => subject?.kind === "route" && subject.name;

function serves(route, word) {
  const [, host, path] = word.match(/^(?:[a-z]+:\/\/)?([^/:?#]*)(?::\d+)?([^?#]*)/);
  const [, routeHost, routePath] = route.match(/^([^/]*)(.*)/);
  const hostFits = routeHost === host || routeHost === host.replace(/^[^.]+/, "*") && host.includes(".");
  return (hostFits || routeHost === "*" && word.includes("://")) && (!path || path.startsWith(routePath));
}

function serviceTexts(service) {
  const ofServers = service.servers.flatMap((s) => [`${service.backend}/${s.name ?? ""}`, s.address, s.job, s.group, s.allocation, s.node, s.node_id, s.detail]);
  return [service.source, fullName(service), service.backend, ...service.routes, ...ofServers, ...service.problems.map((problem) => problem.message)];
}

// A log line names the backend that a left-out service would have had.
const leftOutTexts = (entry) => [
  entry.source, fullName(entry), entry.allocation, entry.reason, entry.hosts,
  `nomad-backend-${entry.namespace}-${entry.service}`, `nomad-backend-${entry.source}-${entry.namespace}-${entry.service}`,
];

// The search takes what a log line holds.

// A word matches if the text has it, or if it is a URL or a host that one of the routes serves.
function newQuery(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  return {
    isEmpty: !words.length,
    matches: (texts, routes = []) => {
      if (!words.length) return true;
      const all = texts.join(" ").toLowerCase();
      return words.every((word) => all.includes(word) || routes.some((route) => serves(route.toLowerCase(), word)));
    },
  };
}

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

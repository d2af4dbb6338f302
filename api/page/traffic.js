// A service's requests, errors and latency.

const rate = (perSecond) => perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });

function trafficSummary({ requests_per_second: requests, errors_per_second: errors, latency_ms: latency }) {
  return [`${rate(requests)}/s`, errors > 0 && `${rate(errors)}\u00a0errors/s`, `${latency}\u00a0ms`].filter(Boolean).join(" · ");
}

function chart({ requests, errors }) {
  const svg = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const most = Math.max(1, ...requests, ...errors);
  const bars = (counts, name) => svg("path", { class: name, d: counts.map((count, i) => `M${i} 1v${-count / most}h.8V1z`).join("") });
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);
  const label = `${plural(sum(requests), "request")} and ${plural(sum(errors), "error")} in the last 5 minutes`;
  const node = svg("svg", { class: "chart", viewBox: `0 0 ${requests.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  node.append(bars(requests, "requests"), bars(errors, "errors"));
  return node;
}

const trafficCell = (traffic) => el("span", "traffic", traffic && chart(traffic), traffic && trafficSummary(traffic));

// A service's requests, errors and latency.

const rate = (perSecond) => perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });

function trafficSummary({ requests_per_second: requests, errors_per_second: errors, refusals_per_second: refusals, latency_ms: latency }) {
  return [
    `${rate(requests)}/s`, errors > 0 && `${rate(errors)}\u00a0errors/s`, refusals > 0 && `${rate(refusals)}\u00a0refusals/s`, latency > 0 && `${latency}\u00a0ms`,
  ].filter(Boolean).join(" · ");
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const PERIOD_SECONDS = 10;
const peakOf = ({ requests, errors }) => Math.max(1, ...requests, ...errors);
const countsText = (requests, errors, refusals) => `${plural(requests, "request")}, ${plural(errors, "error")} and ${plural(refusals, "refusal")}`;

// Errors are drawn at the foot of each bar, and refusals on top of them.
function chart(traffic) {
  const { requests, errors, refusals = requests.map(() => 0) } = traffic;
  const peak = peakOf(traffic);
  const bars = (counts, name) => svg("path", { class: name, d: counts.map((count, i) => `M${i} 1v${-count / peak}h.8V1z`).join("") });
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);
  const label = `${countsText(sum(requests), sum(errors), sum(refusals))} in the last 5 minutes; at most ${rate(peak / PERIOD_SECONDS)}/s`;
  return svg("svg", { class: "chart", viewBox: `0 0 ${requests.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("title", {}, label), bars(requests, "requests"), bars(refusals.map((count, i) => count + errors[i]), "refusals"), bars(errors, "errors"));
}

function largeChart(traffic) {
  const node = chart(traffic);
  node.classList.add("large");
  node.append(...traffic.requests.map((count, i) => {
    const age = (traffic.requests.length - 1 - i) * PERIOD_SECONDS;
    const counts = countsText(count, traffic.errors[i], traffic.refusals?.[i] ?? 0);
    return svg("rect", { x: i, width: 1, height: 1 }, svg("title", {}, `${counts}, ${age ? `about ${age} s ago` : "so far"}`));
  }));
  return el("figure", "", el("p", "", `${rate(peakOf(traffic) / PERIOD_SECONDS)}/s`), node, el("p", "", el("span", "", "5 minutes ago"), el("span", "", "now")));
}

const trafficCell = (traffic) => el("span", "traffic", traffic && chart(traffic), traffic && trafficSummary(traffic));

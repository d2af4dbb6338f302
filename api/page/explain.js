// Follows the URL in the search box.

function explanationList({ served, verdict, steps }) {
  const item = ({ subject, detail, fails }) => el("li", "", el("span", `badge ${fails ? "error" : ""}`, subject), el("span", "", detail));
  return el("ul", "card list", el("li", served ? "" : "bad", el("b", "", verdict ?? (served ? "Served" : "Not served"))), ...steps.map(item));
}

async function explain(event) {
  event.preventDefault();
  try {
    const explanations = await getJSON(`${API_URL}/explain?url=${encodeURIComponent(byId("search").value)}`);
    byId("explanation").replaceChildren(el("p", "muted", `As of ${clock(new Date())}`), ...explanations.map(explanationList));
  } catch (error) {
    const message = error.status === 404 ? "Only the daemon can explain a URL." : error.status ? `That can't be explained: ${error.message}.` : "The daemon is unreachable.";
    byId("explanation").replaceChildren(el("p", "bad", message));
  }
}

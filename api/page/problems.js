// The list of problems, with like ones in a group.

const GROUP_FROM = 4;

const problemKey = ({ source, namespace, service, severity, message, kind }) => JSON.stringify([source, namespace, service, severity, kind, message]);

function problemItem(problem, before) {
  if (before) return before;
  let subject = el("b", "", problem.namespace ? fullName(problem) : problem.source);
  if (problem.service) {
    subject = el("button", "", fullName(problem));
    subject.addEventListener("click", () => showService(fullName(problem)));
  }
  return el("li", "", badge(problem.severity), el("span", "", subject, problem.message));
}

// Gives the words that all messages have, with an ellipsis in place of the others.
function sharedText([first, ...others]) {
  const wordsOfOthers = [...new Set(others)].map((message) => new Set(message.split(" ")));
  const words = first.split(" ").map((word) => (wordsOfOthers.every((all) => all.has(word)) ? word : "…"));
  return words.filter((word, i) => word !== "…" || words[i - 1] !== "…").join(" ");
}

function groupItem(problems, before) {
  const item = before ?? el("li", "group", el("details", "", el("summary"), el("ul", "list")));
  const [{ severity }] = problems;
  const message = sharedText(problems.map((problem) => problem.message));
  const summary = item.querySelector("summary");
  redraw(summary, [problems.length, message], () => [badge(severity), el("span", "", el("b", "", `${problems.length} like this`), message)]);
  drawList(item.querySelector("ul"), problems, { build: problemItem, key: problemKey });
  return item;
}

function drawProblems(problems, whenEmpty) {
  const kindOf = (problem) => problem.severity + (problem.kind ?? problem.message);
  const groups = new Map();
  for (const problem of problems) {
    if (!groups.has(kindOf(problem))) groups.set(kindOf(problem), []);
    groups.get(kindOf(problem)).push(problem);
  }
  const items = [...groups.values()].flatMap((group) => (group.length < GROUP_FROM ? group : [group]));
  drawList(byId("problems"), items, {
    whenEmpty,
    key: (item) => (Array.isArray(item) ? kindOf(item[0]) : problemKey(item)),
    build: (item, before) => (Array.isArray(item) ? groupItem : problemItem)(item, before),
  });
}

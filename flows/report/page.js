"use strict";
// Shows the data that contents.py gathered. The part of the address after # chooses the view.
// Text reaches the page only as text nodes. A list shows one page of rows, however many there are.
const ROWS_PER_PAGE = 100;
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (items) => new Map(items.map((item) => [item.id, item]));
const tasks = byId(data.tasks);
const findings = byId(data.findings);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const link = (view, id) => make("a", { href: `#${view}/${id}` }, id);
const heading = (title) => make("h1", {}, title);
const text = (body) => make("pre", {}, body);
const section = (title, ...children) => make("section", {}, make("h2", {}, title), ...children);
const row = (cells, tag = "td") => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));

// A table of [name, value] pairs.
function facts(pairs) {
  const rows = pairs.map(([name, value]) => make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, value)));
  return make("table", {}, ...rows);
}

function diff(body) {
  const colour = (line) => ({ "+": "added", "-": "removed" })[line[0]] ?? "";
  return make("pre", {}, ...body.split("\n").map((line) => make("span", { className: colour(line) }, line)));
}

// A table with a filter and pages. Each item's id links to `view`.
function pagedList(view, items, columns) {
  const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const previous = make("button", {}, "Previous");
  const next = make("button", {}, "Next");
  const count = make("span", {});
  const body = make("tbody", {});
  let matching = items;
  let first = 0;

  function cell(item, column) {
    if (column === "id") return link(view, item.id);
    if (column === "task") return link("task", item.task);
    return item[column];
  }

  function showFrom(index) {
    first = index;
    const shown = matching.slice(first, first + ROWS_PER_PAGE);
    body.replaceChildren(...shown.map((item) => row(columns.map((column) => cell(item, column)))));
    count.textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${matching.length}` : "None";
    previous.disabled = first === 0;
    next.disabled = first + ROWS_PER_PAGE >= matching.length;
  }

  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const searchText = (item) => columns.map((column) => item[column]).join(" ").toLowerCase();
    matching = items.filter((item) => words.every((word) => searchText(item).includes(word)));
    showFrom(0);
  };
  previous.onclick = () => showFrom(first - ROWS_PER_PAGE);
  next.onclick = () => showFrom(first + ROWS_PER_PAGE);
  showFrom(0);
  const head = make("thead", {}, row(columns.map((column) => column.replace("_", " ")), "th"));
  const controls = make("div", { className: "controls" }, filter, previous, next, count);
  return make("div", {}, controls, make("table", {}, head, body));
}

const findingList = (items) => pagedList("finding", items, ["id", "kind", "state", "task", "author", "labelled_by"]);
const chartImage = ({ title, svg }) => make("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, alt: title });
const suiteTable = ([headers, ...rows]) => make("table", {}, row(headers, "th"), ...rows.map((cells) => row(cells)));

function iterationDetails(rows, index) {
  const summary = make("summary", {}, `Iteration ${index + 1}`);
  return make("details", {}, summary, facts(rows), ...data.suites[index].map(suiteTable));
}

function overviewView() {
  const iterations = data.iterations.map(iterationDetails).reverse();
  const parts = [
    heading(`The set ${data.set}`),
    make("div", { className: "charts" }, ...data.charts.map(chartImage)),
    facts(data.summary),
    section("Iterations", ...(iterations.length ? iterations : ["None yet. `flywheel run` makes one."])),
  ];
  if (data.decisions.length) parts.push(section("Promotion decisions, newest first", facts(data.decisions)));
  return parts;
}

function findingsView() {
  const leftOut = data.findings_left_out ? `${data.findings_left_out} more are left out. Open ones come first.` : "";
  return [heading("Findings"), leftOut, findingList(data.findings)];
}

function tasksView() {
  const columns = ["id", "source", "kind", "focus", "split", "state", "version", "strength", "findings"];
  return [heading("Tasks"), pagedList("task", data.tasks, columns)];
}

function taskView(id) {
  const task = tasks.get(id);
  if (!task) return undefined;
  const pairs = ["source", "kind", "focus", "split", "state", "version"].map((name) => [name, task[name]]);
  pairs.push(["strength", task.strength_in_words]);
  if (task.quarantine) pairs.push(["quarantined because", task.quarantine]);
  pairs.push(["all of it", `flywheel tasks show ${id}`]);
  return [
    heading(`Task ${id}`),
    facts(pairs),
    section("Statement", text(task.statement)),
    section("Gold patch", diff(task.gold)),
    section(`What version ${task.version} changed`, text(task.changes || "Nothing: it is as it was mined.")),
    section("Findings", findingList(data.findings.filter((finding) => finding.task === id))),
  ];
}

function findingView(id) {
  const finding = findings.get(id);
  if (!finding) return undefined;
  const trajectory = finding.trajectory.flatMap(([role, message]) => [make("h3", {}, role), text(message)]);
  return [
    heading(`A ${finding.kind}, ${finding.state}`),
    facts([
      ["task", link("task", finding.task)],
      ["rollout by", finding.author],
      ["labelled by", finding.labelled_by],
      ["verifier version", finding.version],
      ["run it again", `flywheel rollouts replay ${id}`],
    ]),
    section("Evidence", text(finding.evidence)),
    section("Patch", diff(finding.patch || "(the empty patch)")),
    section("Trajectory", ...(trajectory.length ? trajectory : ["It has none."])),
    section("Verifier diff", diff(data.changes[finding.change] || "No later version. `flywheel harden` makes one.")),
  ];
}

const views = new Map([
  ["findings", findingsView],
  ["tasks", tasksView],
  ["task", taskView],
  ["finding", findingView],
]);

function showCurrentView() {
  const [name, id] = location.hash.slice(1).split("/");
  const view = views.get(name) ?? overviewView;
  document.querySelector("main").replaceChildren(...(view(id) ?? ["That is not in this report."]));
  scrollTo(0, 0);
}

document.querySelector("nav").append(
  make("strong", {}, "swe-flywheel"),
  make("a", { href: "#overview" }, "Overview"),
  make("a", { href: "#findings" }, `Findings (${data.findings.length + data.findings_left_out})`),
  make("a", { href: "#tasks" }, `Tasks (${data.tasks.length})`),
);
addEventListener("hashchange", showCurrentView);
showCurrentView();

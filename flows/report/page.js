"use strict";
// Text reaches the page only as text nodes. A list shows one page of rows, however many there are.
const data = JSON.parse(document.getElementById("data").textContent);
const ROWS = 100;
const byId = (list) => new Map(list.map((one) => [one.id, one]));
const tasks = byId(data.tasks);
const findings = byId(data.findings);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const link = (kind, id) => make("a", { href: `#${kind}/${id}` }, id);
const text = (body) => make("pre", {}, body);
const section = (title, ...children) => make("section", {}, make("h2", {}, title), ...children);
const row = (cells, tag = "td") => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
const facts = (pairs) =>
  make("table", {}, ...pairs.map(([name, value]) => make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, value))));

function diff(body) {
  const colour = (line) => ({ "+": "added", "-": "removed" })[line[0]] ?? "";
  return make("pre", {}, ...body.split("\n").map((line) => make("span", { className: colour(line) }, line)));
}

function list(kind, items, columns) {
  const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const [back, next] = ["Previous", "Next"].map((name) => make("button", {}, name));
  const [count, body] = [make("span", {}), make("tbody", {})];
  const cell = (item, name) => (name === "id" ? link(kind, item.id) : name === "task" ? link("task", item.task) : item[name]);
  let [matching, first] = [items, 0];
  function show(from) {
    first = from;
    const shown = matching.slice(first, first + ROWS);
    body.replaceChildren(...shown.map((item) => row(columns.map((name) => cell(item, name)))));
    count.textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${matching.length}` : "None";
    [back.disabled, next.disabled] = [first === 0, first + ROWS >= matching.length];
  }
  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const told = (item) => columns.map((name) => item[name]).join(" ").toLowerCase();
    matching = items.filter((item) => words.every((word) => told(item).includes(word)));
    show(0);
  };
  back.onclick = () => show(first - ROWS);
  next.onclick = () => show(first + ROWS);
  show(0);
  const head = make("thead", {}, row(columns.map((name) => name.replace("_", " ")), "th"));
  return make("div", {}, make("div", { className: "controls" }, filter, back, next, count), make("table", {}, head, body));
}

const findingList = (items) => list("finding", items, ["id", "kind", "state", "task", "author", "labelled_by"]);

const views = {
  overview: () => [
    make("h1", {}, `The set ${data.set}`),
    make("div", { className: "charts" }, ...data.charts.map((svg) =>
      make("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}`, alt: svg.match(/<title>(.*?)</)[1] }))),
    facts(data.summary),
    section("Iterations", ...(data.iterations.length ? [] : ["None yet. `flywheel run` makes one."]),
      ...data.iterations.map((rows, index) => make("details", {}, make("summary", {}, `Iteration ${index + 1}`), facts(rows),
        ...data.suites[index].map(([head, ...body]) => make("table", {}, row(head, "th"), ...body.map((one) => row(one)))))).reverse()),
    ...(data.decisions.length ? [section("Promotion decisions, newest first", facts(data.decisions))] : []),
  ],
  findings: () => [
    make("h1", {}, "Findings"),
    data.findings_left_out ? `${data.findings_left_out} more are left out. Open ones come first.` : "",
    findingList(data.findings),
  ],
  tasks: () => [
    make("h1", {}, "Tasks"),
    list("task", data.tasks, ["id", "source", "kind", "focus", "split", "state", "version", "findings"]),
  ],
  task: (id, task = tasks.get(id)) => task && [
    make("h1", {}, `Task ${id}`),
    facts([...["source", "kind", "focus", "split", "state", "version"].map((name) => [name, task[name]]),
      ...(task.quarantine ? [["quarantined because", task.quarantine]] : []), ["all of it", `flywheel tasks show ${id}`]]),
    section("Statement", text(task.statement)),
    section("Gold patch", diff(task.gold)),
    section(`What version ${task.version} changed`, text(task.changes || "Nothing: it is as it was mined.")),
    section("Findings", findingList(data.findings.filter((one) => one.task === id))),
  ],
  finding: (id, found = findings.get(id)) => found && [
    make("h1", {}, `A ${found.kind}, ${found.state}`),
    facts([["task", link("task", found.task)], ["rollout by", found.author], ["labelled by", found.labelled_by],
      ["verifier version", found.version], ["run it again", `flywheel rollouts replay ${id}`]]),
    section("Evidence", text(found.evidence)),
    section("Patch", diff(found.patch || "(the empty patch)")),
    section("Trajectory", ...(found.trajectory.length ? [] : ["It has none."]),
      ...found.trajectory.flatMap(([who, said]) => [make("h3", {}, who), text(said)])),
    section("Verifier diff", diff(data.changes[found.change] || "No later version. `flywheel harden` makes one.")),
  ],
};

function route() {
  const [name, id] = location.hash.slice(1).split("/");
  const view = Object.hasOwn(views, name) ? views[name] : views.overview;
  document.querySelector("main").replaceChildren(...(view(id) ?? ["That is not in this report."]));
  scrollTo(0, 0);
}

document.querySelector("nav").append(
  make("strong", {}, "swe-flywheel"),
  make("a", { href: "#overview" }, "Overview"),
  make("a", { href: "#findings" }, `Findings (${data.findings.length + data.findings_left_out})`),
  make("a", { href: "#tasks" }, `Tasks (${data.tasks.length})`),
);
addEventListener("hashchange", route);
route();

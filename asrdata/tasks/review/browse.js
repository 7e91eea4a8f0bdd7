// The table and the charts. The address holds the view. Text from the corpus only ever becomes text nodes.
"use strict";
const $ = selector => document.querySelector(selector);
const view = new URLSearchParams(location.search);
const LABELS = { duration: "seconds", rate: "chars/s" };
let page = { rows: [], start: 0, selected: 0 };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const isFilter = key => ["q", "status", "word", "character"].includes(key) || /^(is|in)\./.test(key);
const labelOf = column => (Object.hasOwn(LABELS, column) ? LABELS[column] : column);
const count = number => number.toLocaleString("en");

function hours(amount) {
  if (amount < 1 / 60) return `${Math.round(amount * 3600)} s`;
  return amount < 1 ? `${(amount * 60).toFixed(1)} min` : `${count(+amount.toFixed(1))} h`;
}

class RequestError extends Error {}

async function request(path, parameters, body) {
  const query = new URLSearchParams({ ...parameters, token: view.get("token") });
  const options = body ? { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(20000) } : {};
  const response = await fetch(`${path}?${query}`, options).catch(() => {
    throw new RequestError("The server does not answer. Is asrdata still running?");
  });
  if (!response.ok && response.status !== 409) throw new RequestError(await response.text());
  return path === "audio" ? response.blob() : response.json();
}

// Of several requests of one kind, only the last is answered, so that a slow one cannot show a stale view.
const SUPERSEDED = Symbol();
function latest(path) {
  let newest = 0;
  return async parameters => {
    const number = ++newest, answer = request(path, parameters);
    await answer.catch(() => {});
    if (number !== newest) throw SUPERSEDED;
    return answer;
  };
}
const [getRows, getCharts, getRarest, getRow, getAudio] = ["rows", "charts", "rarest", "row", "audio"].map(latest);

function showError(message, ...buttons) {
  $("#error").hidden = !message;
  $("#error").replaceChildren(message, ...buttons);
}
const clearButton = () => element("button", { onclick: () => clearView(true) }, "Reset the view");
addEventListener("unhandledrejection", event => {
  if (event.reason !== SUPERSEDED) showError(event.reason.message);
  if (event.reason === SUPERSEDED || event.reason instanceof RequestError) event.preventDefault();
});

function setView(changes, method = "replaceState") {
  for (const [key, value] of Object.entries(changes)) value === null ? view.delete(key) : view.set(key, value);
  history[method](null, "", `?${view}`);
}

function changeView(changes, method = "pushState") {
  setView({ start: null, row: null, ...changes }, method);
  showError("");
  showView();
}

function clearView(withSort) {
  const keys = [...view.keys()].filter(key => isFilter(key) || (withSort && key !== "token"));
  changeView(Object.fromEntries(keys.map(key => [key, null])));
}

async function showView() {
  if (document.activeElement !== $("#search")) $("#search").value = view.get("q") ?? "";
  $("#filters").replaceChildren(...[...view].filter(([key]) => isFilter(key)).map(filterButton));
  try {
    await showPage();
  } catch (error) {
    return error === SUPERSEDED || showError(error.message, clearButton());
  }
  showCharts();
  await openRow(view.has("row") ? Number(view.get("row")) : page.rows[0]?.row);
}

function filterButton([key, value]) {
  const name = key === "q" ? "search" : labelOf(key.replace(/^(is|in)\./, ""));
  const shown = key.startsWith("in.") ? value.replace(",", " to ") : value || "none";
  const properties = { title: "Remove this filter", onclick: () => changeView({ [key]: null }) };
  return element("button", properties, `${name}: `, element("bdi", {}, shown), " ×");
}

async function showPage(paging = {}) {
  page = await getRows({ ...Object.fromEntries(view), ...paging });
  setView({ start: page.start || null });
  $("thead").replaceChildren(element("tr", {}, ...page.columns.map(heading)));
  $("tbody").replaceChildren(...page.rows.map(tableRow));
  $("#list").scrollTop = 0;
  $("#nothing").hidden = page.selected > 0;
  $("#selected").textContent = `${count(page.selected)} row${page.selected === 1 ? "" : "s"}, ${hours(page.hours)}`;
  $("#range").textContent = page.selected ? `${count(page.start + 1)}–${count(page.start + page.rows.length)}` : "";
  $("#earlier").disabled = !page.start;
  $("#later").disabled = page.start + page.rows.length >= page.selected;
  showCounts(page.counts);
}

function heading(column) {
  const sort = view.get("sort"), isNumber = page.numbers.includes(column);
  const [first, second] = isNumber ? [`-${column}`, column] : [column, `-${column}`];
  const onclick = () => changeView({ sort: sort === first ? second : sort === second ? null : first });
  const ariaSort = sort === column ? "ascending" : sort === `-${column}` ? "descending" : null;
  return element("th", { ariaSort, className: isNumber ? "number" : "" }, element("button", { onclick }, labelOf(column)));
}

function tableRow({ row, cells: saved }) {
  const cells = drafts.has(row) ? { ...saved, status: "unsaved" } : saved;
  const made = element("tr", { id: `row-${row}`, ariaSelected: row === current?.row, onclick: () => openRow(row, true) });
  for (const column of page.columns) {
    const value = cells[column], isLong = ["text", "hypothesis", "reference", "message"].includes(column);
    if (page.numbers.includes(column)) {
      made.append(element("td", { className: "number" }, value?.toFixed(page.digits[column]) ?? ""));
    } else {
      made.append(element("td", { title: value, ...(isLong && { dir: "auto", className: "long" }) }, value));
    }
  }
  made.firstChild.dataset.status = cells.status;
  return made;
}

function showCounts(counts) {
  const total = Object.values(counts).reduce((sum, some) => sum + some), done = ["corrected", "confirmed", "excluded"];
  $("#done").textContent = `${count(done.reduce((sum, status) => sum + counts[status], 0))} of ${count(total)} done`;
  $("#meter").replaceChildren(...done.map(status => {
    const part = element("div", { style: `width: ${(100 * counts[status]) / total}%` });
    part.dataset.status = status;
    return part;
  }));
  const listed = Object.keys(counts).filter(status => counts[status] || status !== "other audio");
  const options = listed.map(status => new Option(`${status} (${count(counts[status])})`, status));
  $("#status").replaceChildren(new Option("any status", ""), ...options);
  $("#status").value = view.get("status") ?? "";
}

async function showCharts() {
  const { histograms, groups } = await getCharts(Object.fromEntries(view));
  $("#charts").replaceChildren(...histograms.flatMap(histogram), ...groups.flatMap(hoursBy));
}

function histogram({ column, edges, counts }) {
  if (!counts.some(Boolean)) return [];
  const most = Math.max(...counts), name = { duration: "Duration", rate: "Speaking rate" }[column] ?? column;
  const bars = counts.map((some, bin) => {
    const title = `${edges[bin]} to ${edges[bin + 1]}: ${count(some)} rows`;
    const onclick = () => changeView({ [`in.${column}`]: `${edges[bin]},${edges[bin + 1]}` });
    const bar = element("div", { style: `height: ${some ? Math.max(6, (100 * some) / most) : 0}%` });
    return element("button", { title, ariaLabel: title, disabled: !some, onclick }, bar);
  });
  return [
    element("h2", {}, `${name} `, element("span", {}, name === column ? "" : labelOf(column))),
    element("div", { className: "histogram" }, ...bars),
    element("div", { className: "ends" }, ...[edges[0], edges.at(-1)].map(edge => element("span", {}, String(edge)))),
  ];
}

function hoursBy({ column, count: groups, largest }) {
  if (!groups) return [];
  const bars = largest.map(group => {
    const style = `--share: ${(100 * group.hours) / (largest[0].hours || 1)}%`;
    const onclick = () => changeView({ [`is.${column}`]: group.value });
    const parts = [group.value || "none", hours(group.hours)].map(text => element("span", { dir: "auto" }, text));
    return element("button", { className: "group", title: group.value, style, onclick }, ...parts);
  });
  const note = groups > largest.length ? `the largest ${largest.length} of ${count(groups)}` : count(groups);
  return [element("h2", {}, `Hours by ${column} `, element("span", {}, note)), element("div", { className: "largest" }, ...bars)];
}

async function showRarest() {
  if (!$("#rare").open) return;
  if (!$("#rarest").firstChild) $("#rarest").append("Counting…");
  const lists = Object.entries(await getRarest({})).flatMap(([kind, items]) => [
    element("h2", {}, element("span", {}, items.length ? `${kind}s` : `no ${kind}s`)),
    ...items.map(({ value, count: times, name }) => {
      const others = Object.fromEntries([...view.keys()].filter(isFilter).map(key => [key, null]));
      const shown = /^[\p{C}\p{Z}\p{M}]$/u.test(value) ? name.split(" ")[0] : value;
      const onclick = () => changeView({ ...others, [kind]: value });
      return element("button", { title: name, onclick }, element("bdi", {}, shown), element("small", {}, count(times)));
    }),
  ]);
  $("#rarest").replaceChildren(...lists);
}

async function turnPage(paging, chosen = 0, plays = false) {
  await showPage(paging);
  await openRow(page.rows.at(chosen)?.row, plays);
}

let typingTimer;
$("#search").oninput = event => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(changeView, 200, { q: event.target.value || null }, view.has("q") ? "replaceState" : "pushState");
};
$("#status").onchange = event => {
  event.target.blur();
  changeView({ status: event.target.value || null });
};
$("#clear").onclick = () => clearView(false);
$("#earlier").onclick = () => turnPage({ start: Math.max(page.start - page.size, 0) });
$("#later").onclick = () => turnPage({ after: page.rows.at(-1).row });
$("#rare").open = view.has("rare");
$("#rare").ontoggle = async () => {
  setView({ rare: $("#rare").open ? 1 : null });
  await showRarest();
  $("#rare").scrollIntoView({ block: "nearest" });
};
addEventListener("popstate", () => {
  for (const key of [...view.keys()]) view.delete(key);
  for (const [key, value] of new URLSearchParams(location.search)) view.set(key, value);
  showView();
});

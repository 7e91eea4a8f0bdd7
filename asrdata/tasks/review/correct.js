// The open row. Nothing is shown as saved until the server has said that it is on the disk.
const drafts = new Map(); // by row: text that has been typed and not saved, and the decision that it started from
const undoable = []; // this tab's saves, each with the decision that it replaced
const NO_DECISION = { text: null, exclude: false };
const LAST = " (the last row)";
let current = null, isBusy = false;

async function openRow(row, plays = false) {
  setView({ row: row ?? null });
  current = row === undefined ? null : await getRow({ row });
  $("#editor").hidden = !current;
  $("tr[aria-selected=true]")?.setAttribute("aria-selected", false);
  if (!current) return audio.pause();
  showRow(current);
  $(`#row-${row}`)?.scrollIntoView({ block: "nearest" });
  loadAudio(0, plays);
}

function showRow(row) {
  $(`#row-${row.row}`)?.replaceWith(tableRow(row));
  showCounts(row.counts);
  if (row.row !== current?.row) return;
  current = row;
  const facts = Object.entries(row.facts).filter(([, value]) => !Number.isFinite(value)).map(pair => pair.join(" "));
  $("#facts").textContent = [...facts, row.audio.replace(/^[^(]*\//, "")].join(" · ");
  $("#facts").title = [...facts, row.audio].join("\n");
  $("#name").textContent = row.id;
  $("#badge").textContent = $("#badge").dataset.status = row.status;
  showWords($("#words"), row.words, "del");
  [...$("#words").children].forEach((word, at) => (word.onclick = () => starts[at] >= 0 && seek(starts[at])));
  showWords($("#other"), row.other?.words ?? [], "ins");
  $("#source").textContent = row.other?.name;
  $("#take span").textContent = `Take ${row.other?.name}`;
  $("#source").hidden = $("#other").hidden = $("#take").hidden = !row.other;
  $("#problem").textContent = row.problem;
  $("#fault").hidden = $("#problem").hidden = !row.problem;
  $("#original").textContent = row.original;
  $("#before").hidden = $("#original").hidden = row.status !== "corrected" || !row.original;
  $("#text").value = drafts.get(row.row)?.text ?? row.text;
  timeWords();
  showActions();
}

function showWords(line, words, tag) {
  line.replaceChildren(words.length ? "" : "(nothing)");
  for (const [word, differs] of words) {
    line.append(element(differs ? tag : "span", {}, word.trimEnd()), word.endsWith(" ") ? " " : "");
  }
}

function showActions() {
  const isUnsaved = drafts.has(current.row);
  if (isUnsaved || $("#editor").classList.contains("unsaved")) $("#saved").textContent = isUnsaved ? "Not saved yet" : "";
  $("#editor").classList.toggle("unsaved", isUnsaved);
  $("#save span").textContent = isUnsaved ? "Save" : "Confirm";
  $("#undo").disabled = !undoable.length;
  $("#restore").disabled = !isUnsaved && current.status === "open";
}

const seenDecision = () => drafts.get(current.row)?.seen ?? current.decision;

function noteDraft() {
  const text = $("#text").value;
  if (text === current.text.replace(/\r\n?/g, "\n")) drafts.delete(current.row);
  else drafts.set(current.row, { text, seen: seenDecision() });
  $(`#row-${current.row}`)?.replaceWith(tableRow(current));
  showActions();
}

// Returns the row if it was saved, and else false. `seen` is the decision that this one is meant to replace.
async function save({ row, id }, decision, seen) {
  let answer;
  if (!drafts.has(row)) $("#saved").textContent = "";
  try {
    answer = await request("row", { row }, { decision, seen });
  } catch (error) {
    showError(`${id} was NOT saved. ${error.message}`);
    return false;
  }
  if (answer.conflict) {
    const theirs = answer.decision.text === null ? `is ${answer.status}` : `reads “${answer.text}”`;
    showError(`${id} was NOT saved: it was changed elsewhere, and now ${theirs}. Repeat your decision to replace that.`);
    if (drafts.has(row)) drafts.get(row).seen = answer.decision;
  } else {
    showError("");
    drafts.delete(row);
  }
  showRow(answer);
  if (!answer.conflict) $("#saved").textContent = `✓ Saved ${id}`;
  return !answer.conflict && answer;
}

// One save or move at a time, so that a quick second key cannot decide about a row that is not yet shown.
const exclusively = action => async (...values) => {
  if (isBusy) return;
  isBusy = $("#text").readOnly = true;
  await action(...values).finally(() => (isBusy = $("#text").readOnly = false));
};

async function decide(decision, movesOn = true) {
  const { row, id } = current, before = seenDecision(), answer = await save(current, decision, before);
  if (!answer) return;
  undoable.push({ row, id, before, after: answer.decision });
  $("#text").blur();
  showActions();
  showRarest();
  if (movesOn && row === current?.row) await move(1);
}

async function move(step) {
  const at = page.rows.findIndex(({ row }) => row === current?.row) + step;
  if (page.rows[at]) await openRow(page.rows[at].row, true);
  else if (step > 0 && !$("#later").disabled) await turnPage({ after: page.rows.at(-1).row }, 0, true);
  else if (step > 0) $("#saved").append($("#saved").textContent.endsWith(LAST) ? "" : LAST);
  else if (page.start) await turnPage({ start: Math.max(page.start - page.size, 0) }, Math.min(page.start, page.size) - 1, true);
}

function edit() {
  $("#text").focus();
  $("#text").setSelectionRange($("#text").value.length, $("#text").value.length);
}

const actions = {
  edit,
  save: exclusively(async () => {
    // A row that has no transcript is said to have no speech only from within the field.
    if (current.original === null && !$("#text").value && document.activeElement !== $("#text")) return edit();
    await decide({ text: drafts.get(current.row)?.text ?? current.text, exclude: false });
  }),
  take() {
    if (!current.other || isBusy) return;
    $("#text").value = current.other.text;
    noteDraft();
    edit();
  },
  exclude: exclusively(() => decide({ text: null, exclude: true })),
  restore: exclusively(async () => {
    drafts.delete(current.row);
    current.status === "open" ? showRow(current) : await decide(NO_DECISION, false);
  }),
  undo: exclusively(async () => {
    const last = undoable.at(-1), answer = last && (await save(last, last.before, last.after));
    if (answer) undoable.pop();
    if (last) await openRow(last.row, true);
    if (last && !answer) last.after = current.decision;
  }),
};
for (const [name, action] of Object.entries(actions)) $(`#${name}`).onclick = () => action();

const step = exclusively(move);
const KEYS = {
  enter: actions.save, e: edit, h: actions.take, x: actions.exclude, u: actions.undo, r: actions.restore, " ": togglePlaying,
  arrowdown: () => step(1), arrowup: () => step(-1), arrowleft: () => skip(-2), arrowright: () => skip(2),
};

function actionFor(event) {
  const { target } = event, key = event.key.toLowerCase();
  if (target === $("#search")) return ["enter", "escape", "arrowdown"].includes(key) && (() => target.blur());
  if (target === $("#text") && key === "escape") return () => target.blur();
  if (target === $("#text")) return key === "enter" && (event.shiftKey ? togglePlaying : actions.save);
  if (target.matches("select, input") || (target.matches("button, summary") && ["enter", " "].includes(key))) return null;
  if (key === "/") return () => $("#search").select();
  // On a keyboard for another script, a letter is the key in its place.
  return current && KEYS[/^[ -~]/.test(key) ? key : event.code.replace("Key", "").toLowerCase()];
}

addEventListener("keydown", event => {
  // Enter also ends the composing of Chinese, Japanese or Korean text.
  if (event.isComposing || event.keyCode === 229 || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
// After a click, Enter and Space are for the row again.
addEventListener("click", event => {
  if (event.detail && document.activeElement.matches("button, summary, #piece")) document.activeElement.blur();
});
addEventListener("beforeunload", event => (drafts.size || isBusy) && event.preventDefault());
$("#text").oninput = noteDraft;
showView();

// The body of a function of `sheet` and `name`, which page.py makes.
// Names reach the page through textContent alone, so they stay text.
"use strict";

const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
const CANNOT_TELL = false; // an answer is this, a class, or null for none yet

const root = document.querySelector(`[data-name="${name}"]:not([data-started])`);
root.dataset.started = "true";
const find = (selector) => root.querySelector(selector);
const cell = (row, column) => sheet.rows[row][sheet.columns.indexOf(column)];
const areNumbers = sheet.classes.length > 0 && typeof sheet.classes[0][0] === "number";

// A sandbox, as JupyterHub's, forbids storage. The window's name still survives a reload there.
function recall() {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    return window.name.startsWith(name) ? JSON.parse(window.name.slice(name.length)) : null;
  }
}

function remember() {
  try {
    localStorage.setItem(name, JSON.stringify(state));
  } catch {
    window.name = name + JSON.stringify(state);
  }
}

const state = recall() ?? { answers: sheet.rows.map(() => null), added: [], current: 0 };
const history = []; // of [row, its answer before]

function classes() {
  const spare = sheet.spareColours;
  return [...sheet.classes, ...state.added.map((value, i) => [value, spare[i % spare.length]])];
}

const count = (answer) => state.answers.filter((other) => other === answer).length;
const nLabelled = () => sheet.rows.length - count(null) - count(CANNOT_TELL);

function append(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function drawSubject() {
  const row = state.current;
  find(".views").replaceChildren();
  for (const view of sheet.views[row]) {
    const figure = append(find(".views"), "figure");
    const frame = append(figure, "div", { className: view.marked ? "frame is-marked" : "frame" });
    frame.style.setProperty("--marked", view.marked);
    append(frame, "img", { src: view.url, alt: view.caption });
    append(figure, "figcaption", { textContent: view.caption });
  }
  const place = cell(row, "file") ?? `row ${cell(row, "row")}, column ${cell(row, "col")}`;
  find(".position").textContent = `${row + 1} of ${sheet.rows.length}: ${place}`;
  find(".why").textContent = cell(row, "why") ?? "";
}

function drawClasses() {
  const given = state.answers[state.current];
  classes().forEach(([value, colour], i) => {
    const button = find(".classes").children[i] ?? append(find(".classes"), "button");
    if (!button.firstChild) {
      button.onclick = () => answer(value);
      button.style.setProperty("--colour", colour);
      if (KEYS[i]) append(button, "kbd", { textContent: KEYS[i] });
      append(button, "span", { textContent: value });
      append(button, "small");
    }
    button.lastChild.textContent = count(value) || "";
    button.setAttribute("aria-pressed", given === value);
  });
  find(".cannot-tell").setAttribute("aria-pressed", given === CANNOT_TELL);
}

function drawProgress() {
  const colours = new Map([...classes(), [CANNOT_TELL, "#8a94a1"]]);
  const strip = find("nav");
  state.answers.forEach((given, row) => {
    strip.children[row].style.setProperty("--colour", colours.get(given) ?? "");
    strip.children[row].setAttribute("aria-current", row === state.current);
  });
  strip.scrollLeft = strip.children[state.current].offsetLeft - strip.clientWidth / 2;
  const [total, left] = [sheet.rows.length, count(null)];
  Object.assign(find("progress"), { max: total, value: total - left });
  find(".tally").textContent = left ? `${total - left} of ${total} answered` : `All ${total} answered`;
  find(".save").classList.toggle("is-due", !left);
}

function show(row) {
  state.current = Math.min(Math.max(row, 0), sheet.rows.length - 1);
  remember();
  draw();
}

function draw() {
  drawSubject();
  drawClasses();
  drawProgress();
}

function record(row, given) {
  state.answers[row] = given;
  find(".saved").hidden = true; // its text is out of date
}

// Then go to the next row that has no answer.
function answer(given) {
  history.push([state.current, state.answers[state.current]]);
  record(state.current, given);
  const open = [state.current, 0].map((from) => state.answers.indexOf(null, from));
  show(open.find((row) => row >= 0) ?? state.current);
}

function undo() {
  const [row, before] = history.pop() ?? [state.current, state.answers[state.current]];
  record(row, before);
  show(row);
}

// As in training, names that differ only in case or spacing are one class, unless they are short.
function addClass() {
  const input = find(".new input");
  const text = input.value.normalize().trim().replace(/\s+/g, " ");
  const isWrong = areNumbers && !/^-?\d{1,15}$/.test(text);
  input.setCustomValidity(isWrong ? "These classes are numbers, so a new one is a whole number." : "");
  if (!input.reportValidity() || !text) return;
  const typed = areNumbers ? Number(text) : text;
  const key = (value) => (value.length > 2 ? value.toLowerCase() : value);
  const known = classes().find(([value]) => key(value) === key(typed));
  if (!known) state.added.push(typed);
  input.value = "";
  root.focus({ preventScroll: true });
  answer(known ? known[0] : typed);
}

function save() {
  const rows = state.answers.map((given, row) => [
    ...sheet.rows[row].with(sheet.columns.indexOf("class"), given === CANNOT_TELL ? null : given),
    given === CANNOT_TELL ? sheet.cannotTell : null,
  ]);
  find("textarea").value = downloadCsv(sheet.fileName, [[...sheet.columns, "note"], ...rows]);
  find(".summary").textContent = `${sheet.fileName} has ${nLabelled()} label${nLabelled() === 1 ? "" : "s"}.`;
  find(".copy").textContent = "Copy";
  find(".saved").hidden = false;
}

function copy() {
  find("textarea").select();
  const isCopied = document.execCommand("copy"); // a sandbox has no navigator.clipboard
  find(".copy").textContent = isCopied ? "Copied" : "Press Ctrl+C";
}

function onKey(event) {
  if (event.target.matches(".new input")) {
    if (event.key === "Enter" && !event.isComposing) addClass();
    if (event.key === "Escape") root.focus();
    return;
  }
  const isAltGr = event.ctrlKey && event.altKey;
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isAltGr) return;
  if (event.target.matches(".brightness") && event.key.startsWith("Arrow")) return;
  const actions = new Map([
    ["arrowleft", () => show(state.current - 1)],
    ["arrowright", () => show(state.current + 1)],
    ["backspace", undo],
    ["delete", () => answer(null)],
    ["?", () => answer(CANNOT_TELL)],
    ["+", () => find(".new input").focus()],
    ...classes().map(([value], i) => [KEYS[i], () => answer(value)]),
  ]);
  const action = actions.get(event.key.toLowerCase());
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // a held key labels only once
}

sheet.views.forEach(([view], row) => {
  const button = append(find("nav"), "button", { onclick: () => show(row), tabIndex: -1 });
  append(button, "img", { src: view.url, alt: `Picture ${row + 1}` });
});
find(".cannot-tell").onclick = () => answer(CANNOT_TELL);
find(".add").onclick = addClass;
find(".save").onclick = save;
find(".copy").onclick = copy;
find(".close").onclick = () => (find(".saved").hidden = true);
find(".brightness").oninput = (event) => root.style.setProperty("--brightness", event.target.value);
addEventListener("storage", (event) => {
  if (event.key !== name) return;
  Object.assign(state, recall()); // from the same page in another tab
  draw();
});
(root.parentNode === document.body ? document : root).addEventListener("keydown", onKey);
show(state.current);

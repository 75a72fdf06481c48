// The editor: a plain textarea over a backdrop that lays out the same text with highlights behind it.
// Gradio runs this with `element`, `props`, `trigger` and `watch` in scope. Text only ever enters the page as text nodes.

const HINT = "___ is a blank of any length. {this|that} ranks just those choices.";
const STOPPING = "Stopping…";
const CUT_OFF = "The request failed. The server may be full, or a setting may be out of range.";
const find = (selector) => element.querySelector(selector);
const button = (action) => find(`[data-action=${action}]`);
const area = find("textarea");
const marker = new RegExp(props.pattern);

let pieces = []; // as in draft.py; never changed in place, so that `history` can hold them
const history = [];
let turn = 0; // replies to an earlier turn are dropped
let busy = false;
let waiting = null; // an action to send once the request before it has stopped
let message = {}; // a status or an error

const textOf = (some) => some.map((piece) => piece.text).join("");
const typed = (text) => ({ text, kind: "typed" });

function make(name, className, ...children) {
  const node = Object.assign(document.createElement(name), { className });
  node.append(...children);
  return node;
}

// Drawing

function draw() {
  const text = textOf(pieces);
  if (area.value !== text) area.value = text;
  find(".hy-backdrop").replaceChildren(...pieces.flatMap(highlighted), "\n");
  drawBlanks();

  const count = [...text].length;
  find(".hy-count").textContent = `${count.toLocaleString("en")} / ${props.limit.toLocaleString("en")}`;
  const over = count > props.limit && `The limit here is ${props.limit.toLocaleString("en")} characters. Shorten the text.`;
  const error = over || message.error;
  find(".hy-status").textContent = error || message.status || HINT;
  find(".hy-status").className = `hy-status ${error ? "hy-error" : busy ? "hy-note hy-working" : "hy-note"}`;

  button("fill").disabled = button("continue").disabled = busy || over || !text.trim();
  button("stop").hidden = !busy;
  button("undo").disabled = !history.length;
  find(".hy-editor").ariaBusy = busy;
}

function highlighted(piece) {
  if (piece.kind !== "typed") return make("mark", `hy-${piece.kind}`, piece.text);
  return piece.text.split(marker).map((part, index) => (index % 2 ? make("mark", "hy-open", part) : part));
}

let drawnBlanks; // redrawing the lists at every streamed token would swallow clicks on them
function drawBlanks() {
  const blanks = pieces.flatMap((piece, index) => (piece.marker ? [{ piece, index, lead: lead(index) }] : []));
  if (drawnBlanks === JSON.stringify(blanks)) return;
  drawnBlanks = JSON.stringify(blanks);
  find(".hy-blanks").replaceChildren(...blanks.map(blankCard));
}

// The few words before a piece.
const lead = (index) => textOf(pieces.slice(0, index)).split(/(?<=\s)(?=\S)/).slice(-3).join("");

function blankCard({ piece, index, lead }) {
  const heading = make("header", "", make("span", "", lead, make("mark", `hy-${piece.kind}`, piece.text)));
  if (piece.kind === "kept") {
    const release = make("button", "hy-link", "Release");
    release.onclick = () => change(index, { kind: "fill" });
    heading.append(release);
  }
  const options = piece.options.map(([text, probability]) => {
    const option = make("button", "hy-option", make("span", "", text), make("small", "", percent(probability)));
    option.style.setProperty("--share", `${(75 * probability) / piece.options[0][1]}%`);
    option.ariaPressed = text === piece.text;
    option.onclick = () => change(index, { text, kind: "kept" });
    return option;
  });
  return make("section", "hy-card hy-blank", heading, ...options);
}

function percent(share) {
  return share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

// Editing

// The pieces of the characters from `start` to `end`. A fill that is cut becomes the visitor's own text.
function slice(start, end) {
  let at = 0;
  return pieces.flatMap((piece) => {
    const text = piece.text.slice(Math.max(start - at, 0), Math.max(end - at, 0));
    at += piece.text.length;
    if (!text) return [];
    return text === piece.text || !piece.marker ? { ...piece, text } : typed(text);
  });
}

// Neighbouring typed pieces are joined, so that a blank typed one underscore at a time is found.
function joined(some) {
  const result = [];
  for (const piece of some.filter((each) => each.text)) {
    const joins = piece.kind === "typed" && result.at(-1)?.kind === "typed";
    result.push(joins ? typed(result.pop().text + piece.text) : piece);
  }
  return result;
}

// An edit is what lies between the old text's and the new text's common start and common end, which is after the caret.
function edited() {
  const [before, after] = [textOf(pieces), area.value];
  const shared = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (tail < Math.min(shared, after.length - area.selectionEnd) && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  while (head < shared - tail && before[head] === after[head]) head++;
  if (before.codePointAt(head - 1) > 0xffff) head--; // not between the halves of an emoji
  const middle = typed(after.slice(head, after.length - tail));
  show(joined([...slice(0, head), middle, ...slice(before.length - tail, before.length)]));
}

function insertBlank() {
  const { value, selectionStart: start, selectionEnd: end } = area;
  const space = (neighbour) => (start === end && /[\p{L}\p{N}_]/u.test(neighbour ?? "") ? " " : "");
  const blank = `${space(value[start - 1]?.replace(/[.,;:!?]/, "a"))}___${space(value[end])}`;
  history.push(pieces);
  area.setRangeText(blank, start, end, "end");
  area.focus();
  edited();
}

// Whatever the visitor changes, the model stops working on the text as it was.
function show(next) {
  if (busy && message.status !== STOPPING) trigger("stop");
  turn++;
  pieces = next;
  message = busy ? { status: STOPPING } : {};
  waiting = null;
  draw();
}

function change(index, fields) {
  history.push(pieces);
  show(pieces.with(index, { ...pieces[index], ...fields }));
  if (pieces.some((piece) => piece.kind === "fill")) send("fill");
}

// Talking to the server

function send(action) {
  waiting = busy ? action : null;
  if (waiting) return;
  busy = true;
  message = { status: "Waiting for the model…" };
  props.value = { action, pieces, turn: ++turn };
  trigger("submit");
  draw();
}

function ask(action) {
  if (button(action).disabled) return;
  history.push(pieces);
  send(action);
}

function ended(error) {
  busy = false;
  message = { error };
  if (waiting) send(waiting);
  else draw();
}

watch("value", () => {
  const reply = JSON.parse(JSON.stringify(props.value));
  if (reply.turn === turn && reply.status) {
    busy = true;
    pieces = reply.pieces ?? pieces;
    message = { status: reply.status };
    draw();
  } else if (reply.done && (reply.turn === turn || message.status === STOPPING)) {
    ended(reply.turn === turn ? reply.error : null);
  }
});

document.addEventListener("hybrid-cut-off", () => busy && ended(message.status === STOPPING ? null : CUT_OFF));

area.oninput = edited;
area.onkeydown = (event) => {
  if (event.key === "Escape") show(pieces);
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    ask(event.shiftKey ? "continue" : "fill");
  }
};
button("fill").onclick = () => ask("fill");
button("continue").onclick = () => ask("continue");
button("stop").onclick = () => show(pieces);
button("blank").onclick = insertBlank;
button("undo").onclick = () => show(history.pop());

for (const [label, action, text] of props.examples) {
  const example = make("button", "hy-chip", label);
  example.onclick = () => {
    history.push(pieces, [typed(text)]);
    show([typed(text)]);
    send(action);
  };
  find(".hy-examples").append(example);
}
show([typed(props.examples[0][2])]);

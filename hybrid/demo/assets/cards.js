// The cards under the editor: one for each blank, with its alternatives and what can be done with it.
// Text only ever enters them as text nodes.

const LENGTHS = { Any: "___", Word: "___(word)", Phrase: "___(phrase)", Sentence: "___(sentence)" };
const LEAST_SHOWN = 0.001; // the probability of any one sentence is far below this, and tells a reader nothing

// A card is described by `lead` (the words before the blank), `text`, `kind`, `marker`, `options`, whether those
// are `fresh`, and whether new ones are `coming`.
// Only the cards that have changed are drawn again, so that a streamed token can't swallow a click on one.
export function drawCards(container, cards) {
  cards.forEach((card, index) => {
    const [old, description] = [container.children[index], JSON.stringify(card)];
    if (old?.description === description) return;
    const node = Object.assign(cardNode(card, index), { description });
    const focused = old?.contains(document.activeElement) && document.activeElement;
    if (old) old.replaceWith(node);
    else container.append(node);
    if (focused) {
      const buttons = [...node.querySelectorAll("button")];
      const same = ({ dataset }) => dataset.action === focused.dataset.action && dataset.value === focused.dataset.value;
      (buttons.find(same) ?? buttons[0])?.focus();
    }
  });
  while (container.children.length > cards.length) container.lastChild.remove();
}

function cardNode({ lead, text, kind, marker, options, fresh, coming }, index) {
  function button(className, action, content, { value, pressed, title } = {}) {
    const node = make("button", className, ...[content].flat());
    Object.assign(node.dataset, { action, card: index }, value !== undefined && { value });
    if (pressed !== undefined) node.setAttribute("aria-pressed", pressed);
    return Object.assign(node, title && { title });
  }

  const [open, free] = [kind === "open", !marker.startsWith("{")];
  const header = make("div", "hy-between", make("p", "hy-lead", lead, make("mark", `hy-${kind}`, text)));
  if (kind === "kept") header.append(button("hy-link", "release", "Release", { title: "Let the model fill it again" }));
  if (!open) header.append(button("hy-link", "done", "Done", { title: "Make it plain text, and close this card" }));

  const best = Math.max(...options.map(([, probability]) => probability ?? 0));
  const rows = options.map(([value, probability]) => {
    const known = fresh && probability !== null && best >= LEAST_SHOWN;
    const figure = make("small", "", known ? percent(probability) : "");
    const row = button("hy-option", "choose", [make("span", "", value), figure], { value, pressed: value === text });
    row.style.setProperty("--share", `${known ? (80 * probability) / best : 0}%`);
    return row;
  });

  const actions = make("div", "hy-row");
  if (free) {
    const length = marker.endsWith(")") ? marker.slice(marker.indexOf("(")) : "";
    const lengths = Object.entries(LENGTHS).map(([name, value]) =>
      button("", "length", name, { value, pressed: value === `___${length}`, title: "Fill it at this length" }),
    );
    const group = make("div", "hy-lengths", ...lengths);
    group.setAttribute("role", "group");
    group.setAttribute("aria-label", "Length");
    actions.append(group);
    if (!open) actions.append(button("hy-link", "another", "Another", { title: "Draw one that isn't listed" }));
  }
  if (open && !free) actions.append(button("hy-link", "length", "Rank these", { value: marker }));

  const node = make("section", "hy-card hy-blank", header, ...rows);
  if (!open && !fresh) {
    const why = options.length > 1 ? "This list is out of date. " : "";
    const next = coming ? "Alternatives are on their way." : button("hy-link", "weigh", "Weigh alternatives");
    node.append(make("p", "hy-note hy-old", why, next));
  }
  node.append(actions);
  return node;
}

function make(name, className, ...children) {
  const node = Object.assign(document.createElement(name), { className });
  node.append(...children);
  return node;
}

function percent(share) {
  return share < LEAST_SHOWN ? "<0.1%" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

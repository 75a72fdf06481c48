// Making elements, reading a form's controls, and keeping them over a reload.

// Children that are strings become text nodes.
export function make(name, attributes, ...children) {
  const node = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

export const session = store("sessionStorage"); // it lasts as long as the browser's tab
export const local = store("localStorage");

// A browser may refuse storage. The values then last until the page is closed.
function store(name) {
  const unstored = new Map();
  return {
    get(key) {
      try {
        return unstored.get(key) ?? JSON.parse(window[name].getItem(`hybrid-${key}`));
      } catch {
        return null;
      }
    },
    set(key, value) {
      try {
        window[name].setItem(`hybrid-${key}`, JSON.stringify(value));
        unstored.delete(key);
      } catch {
        unstored.set(key, value);
      }
    },
    clear() {
      unstored.clear();
      try {
        window[name].clear();
      } catch {}
    },
  };
}

// Unlike FormData, this has the disabled controls too.
export function valuesOf(form) {
  const controls = [...form.elements].filter((control) => control.name && (control.type !== "radio" || control.checked));
  const value = (control) => ({ checkbox: control.checked, range: control.valueAsNumber })[control.type] ?? control.value;
  return Object.fromEntries(controls.map((control) => [control.name, value(control)]));
}

// A form that is marked `data-lasting` is kept after the browser's tab is closed.
export function remember(form) {
  const storage = "lasting" in form.dataset ? local : session;
  for (const [name, value] of Object.entries(storage.get(form.id) ?? {})) {
    const control = form.elements.namedItem(name);
    if (!control || (control.options && ![...control.options].some((option) => option.value === value))) continue;
    control[control.type === "checkbox" ? "checked" : "value"] = value;
  }
  const showNumbers = () => {
    for (const output of form.querySelectorAll("output")) output.value = document.getElementById(output.htmlFor).value;
  };
  showNumbers();
  form.addEventListener("input", () => {
    showNumbers();
    storage.set(form.id, valuesOf(form));
  });
  form.addEventListener("submit", (event) => event.preventDefault());
}

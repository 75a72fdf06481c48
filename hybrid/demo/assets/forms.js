// Reading a form's controls, and keeping them over a reload.

// Storage that lasts as long as the browser's tab. A browser may refuse it, and the controls then start afresh.
export const session = {
  get(key) {
    try {
      return JSON.parse(sessionStorage.getItem(`hybrid-${key}`));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      sessionStorage.setItem(`hybrid-${key}`, JSON.stringify(value));
    } catch {}
  },
  clear() {
    try {
      sessionStorage.clear();
    } catch {}
  },
};

// Unlike FormData, this has the disabled controls too.
export function valuesOf(form) {
  const controls = [...form.elements].filter((control) => control.name && (control.type !== "radio" || control.checked));
  const value = (control) => ({ checkbox: control.checked, range: control.valueAsNumber })[control.type] ?? control.value;
  return Object.fromEntries(controls.map((control) => [control.name, value(control)]));
}

export function remember(form) {
  for (const [name, value] of Object.entries(session.get(form.id) ?? {})) {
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
    session.set(form.id, valuesOf(form));
  });
  form.addEventListener("submit", (event) => event.preventDefault());
}

// The tabs other than the editor. Each is a form, and a result that the server draws from the form's values.

import { make, valuesOf } from "./forms.js";
import { Job, showStatus } from "./job.js";

const TYPING_PAUSE = 150; // ms

class Panel {
  // `submit` is the work of the form's button. `live` is work that follows the controls unasked.
  // Each is called with `ask`, the form's values, and `show`, which puts an update's HTML in the result.
  constructor(form, model, { submit, live }) {
    Object.assign(this, { form, model, live, result: form.querySelector(".hy-result") });
    this.job = new Job(() => this.draw());
    this.outdated = true; // whether the result came from other values than the form now has

    const tab = form.closest("[role=tabpanel]");
    form.addEventListener("input", () => this.changed());
    model?.addEventListener("input", () => this.changed());
    tab.addEventListener("shown", () => live && this.outdated && this.run(live));
    window.addEventListener("online", () => live && this.outdated && !tab.hidden && this.run(live));
    form.addEventListener("submit", () => this.run(submit));
    form.addEventListener("keydown", (event) => {
      if (submit && event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
    });
    form.querySelector(".hy-stop")?.addEventListener("click", () => this.job.stop());
    document.addEventListener("keydown", ({ key }) => key === "Escape" && submit && !tab.hidden && this.job.stop());
    this.draw();
  }

  changed() {
    this.outdated = true;
    if (!this.live || this.form.closest("[hidden]")) {
      const button = this.form.querySelector(".hy-primary").textContent;
      this.job.end(this.result.hasChildNodes() && !this.live ? `This result is out of date. Press ${button} again.` : "");
      return;
    }
    this.run(async (...parts) => {
      await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE));
      await this.live(...parts);
    });
  }

  run(work) {
    const values = { ...valuesOf(this.form), ...(this.model && { model: this.model.value }) };
    const show = ({ html }) => {
      if (html === undefined) return;
      this.result.innerHTML = html; // the server has escaped all text in it
      this.outdated = false;
      this.draw();
    };
    return this.job.run((ask) => work(ask, values, show));
  }

  draw() {
    showStatus(this.form.querySelector(".hy-status"), this.job.status, this.job.busy);
    this.form.querySelector(".hy-stop")?.setAttribute("aria-disabled", !this.job.busy);
    this.result.setAttribute("aria-busy", this.job.busy);
    this.result.classList.toggle("hy-outdated", this.outdated);
    this.result.inert = this.outdated;
  }
}

// Work that is one request.
const request = (action, more) => (ask, values, show) => ask(action, { ...values, ...more }, show);

export function startPanels(root, model) {
  const form = (name) => root.querySelector(`#hy-${name}`);
  startCompare(form("compare"), model);
  startScore(form("score"), model);
  startDenoise(form("denoise"), model);
  new Panel(form("tiles"), null, { live: request("tiles") });
  const { root: address, username } = window.gradio_config;
  new Panel(form("snippets"), null, { live: request("snippets", { address, login: Boolean(username) }) });
  if (form("record")) new Panel(form("record"), null, { live: request("record") });
}

// The peer isn't downloaded or loaded until a visitor has pressed the button that says so.
function startCompare(form, model) {
  const { peer } = form.dataset;
  let own = ""; // the HTML of the chosen model's entries

  const addPeer = (ask, values, show) =>
    ask("compare", { ...values, model: peer }, ({ html }) => html && show({ html: own + html }));

  async function submit(ask, values, show) {
    await ask("compare", values, ({ html }) => html && show({ html: (own = html) }));
    if (!peer || peer === values.model) return;
    let offer;
    await ask("peer", {}, (update) => (offer ??= update.offer));
    if (!offer) return addPeer(ask, values, show);
    const consent = make("button", { type: "button", class: "hy-button" }, offer);
    consent.onclick = () => panel.run(addPeer);
    panel.result.append(consent);
  }

  const panel = new Panel(form, model, { submit });
}

function startScore(form, model) {
  const panel = new Panel(form, model, { submit: request("score") });
  panel.result.onclick = ({ target }) => {
    if (!target.dataset.text) return;
    form.elements.text.focus();
    form.elements.text.select();
    document.execCommand("insertText", false, target.dataset.text); // setting its value would empty its undo history
    form.requestSubmit();
  };
}

function startDenoise(form, model) {
  function enableSliders() {
    const { takes } = form.querySelector("[name=objective]:checked").dataset;
    for (const name of ["density", "mean_span"]) form.elements[name].disabled = !takes.includes(name);
  }
  enableSliders();
  form.addEventListener("input", enableSliders);
  new Panel(form, model, { live: request("denoise"), submit: request("denoise", { mend: true }) });
}

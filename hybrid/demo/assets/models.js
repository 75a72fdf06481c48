// The list of models. A model that must be downloaded is chosen only once the visitor has been told its size.

import { session } from "./forms.js";
import { Job, showStatus } from "./job.js";

// It has the chosen model's name as its `value`, and sends an "input" event when that changes.
export class ModelList extends EventTarget {
  constructor(root) {
    super();
    const [select, dialog] = [root.querySelector("#hy-model"), root.querySelector("#hy-download")];
    Object.assign(this, { select, dialog, value: select.value });
    this.job = new Job(() => this.#draw(root.querySelector(".hy-masthead .hy-status")));
    select.addEventListener("input", () => this.job.run((ask) => this.#choose(ask, select.value)));
    this.job.run(async (ask) => {
      await ask("models", {}, ({ name }) => name && select.add(new Option(name, name)));
      select.hidden = select.length < 2;
      const last = session.get("model");
      if ([...select.options].some(({ value }) => value === last)) await this.#choose(ask, last);
    });
  }

  #draw(status) {
    showStatus(status, this.job.status.error ? this.job.status : {}, false);
    if (!this.job.busy) this.select.value = this.value;
  }

  async #choose(ask, name) {
    let download;
    await ask("size", { name }, (update) => (download ??= update.download));
    const agreed = !download || (await this.#agrees(download));
    session.set("model", agreed ? name : this.value);
    if (!agreed || name === this.value) return;
    this.value = name;
    this.dispatchEvent(new Event("input"));
  }

  #agrees(download) {
    const { dialog } = this;
    dialog.querySelector("p").textContent = download;
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
  }
}

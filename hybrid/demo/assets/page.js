// Starts the page, and switches between its tabs.

import { Editor } from "./editor.js";
import { remember, session } from "./forms.js";
import { startPanels } from "./panels.js";

export function start(root) {
  root.querySelectorAll("form").forEach(remember);
  const model = root.querySelector("#hy-model-name");
  const editor = new Editor(root.querySelector("#editor"), model);
  startPanels(root, model);
  startTabs([...root.querySelectorAll("[role=tab]")]);
  if (matchMedia("(pointer: fine)").matches) editor.view.focus(); // on a phone, that would raise the keyboard
}

// A tab's panel gets a "shown" event each time that it is chosen.
function startTabs(tabs) {
  function choose(chosen) {
    session.set("tab", chosen.id);
    for (const tab of tabs) {
      const panel = document.getElementById(tab.getAttribute("aria-controls"));
      tab.setAttribute("aria-selected", tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      panel.hidden = tab !== chosen;
      if (tab === chosen) panel.dispatchEvent(new Event("shown"));
    }
  }

  tabs.forEach((tab, index) => {
    tab.onclick = () => choose(tab);
    tab.onkeydown = ({ key }) => {
      const place = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[key];
      if (place === undefined) return;
      choose(tabs.at(place));
      tabs.at(place).focus();
    };
  });
  choose(tabs.find((tab) => tab.id === session.get("tab")) ?? tabs[0]);
}

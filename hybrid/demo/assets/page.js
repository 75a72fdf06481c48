// Starts the page, and switches between its tabs.

import { Editor } from "./editor.js";
import { remember, session } from "./forms.js";
import { ModelList } from "./models.js";
import { startPanels } from "./panels.js";

export function start(root) {
  const { username } = window.gradio_config;
  if (username) offerLogout(root.querySelector(".hy-logout"), username);
  root.querySelectorAll("form[id]").forEach(remember);
  const model = new ModelList(root);
  const editor = new Editor(root.querySelector("#editor"), model, username);
  startPanels(root, model);
  startTabs([...root.querySelectorAll("[role=tab]")]);
  if (matchMedia("(pointer: fine)").matches) editor.view.focus(); // on a phone, that would raise the keyboard
}

// What the last user typed in this tab's forms is not for the next.
function offerLogout(link, username) {
  if (session.get("user") !== username) session.clear();
  session.set("user", username);
  const href = `${window.gradio_config.root}/logout?all_session=false`;
  Object.assign(link, { href, hidden: false, textContent: `Log out ${username}`, onclick: session.clear });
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

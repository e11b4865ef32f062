// Screens that are rarely opened, and that need the service anyway, are not part of the first load.
/** @import { Session, View } from "../types.js" */
import { h } from "./dom.js";
import { button, empty, page } from "./parts.js";

/** @param {string} title @param {Promise<View>} loading @returns {View} */
function onceLoaded(title, loading) {
  const waiting = page(title, h("p.hint", "Loading…"));
  /** @type {View | undefined} */
  let view;
  // A browser does not fetch a module again once that has failed.
  const failed = () => {
    const reload = button("Reload", () => location.reload());
    return {
      element: page(title, empty("offline", "Not loaded", "This needs a connection.", reload)),
    };
  };
  loading.catch(failed).then((loaded) => {
    view = loaded;
    waiting.replaceWith(view.element);
    view.update?.();
    view.element.querySelector("h1")?.focus();
  });
  return { element: waiting, update: () => view?.update?.() };
}

/** @param {Session} session @param {() => void} signedOut */
export const settingsScreen = (session, signedOut) =>
  onceLoaded(
    "Settings",
    import("./settings.js").then((m) => m.settingsScreen(session, signedOut)),
  );

/** @param {Session} session @param {string} agent */
export const agentScreen = (session, agent) =>
  onceLoaded(
    agent,
    import("./settings.js").then((m) => m.agentScreen(session, agent)),
  );

/** @param {Session} session @param {string} address */
export const groupScreen = (session, address) =>
  onceLoaded(
    "Group",
    import("./group.js").then((m) => m.groupScreen(session, address)),
  );

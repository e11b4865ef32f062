/** @import { Session } from "../types.js" */
import { h } from "./dom.js";
import { button, card, copyButton, dialog } from "./parts.js";

/** @param {string} title @param {string} secret @param {string} words */
export const showSecret = (title, secret, words) =>
  dialog(
    title,
    h("p", words),
    h("code", secret),
    copyButton(() => secret),
  );

/** @param {Session} session */
export const invitationCard = ({ api }) =>
  card(
    "Invite someone",
    h("p.hint", "People join by invitation only."),
    button("Make an invitation link", async () => {
      const { code } = await api("POST", "/invitations");
      showSecret(
        "Invitation link",
        `${location.origin}/#join=${code}`,
        "Give this to one person. It works once, for seven days.",
      );
    }),
  );

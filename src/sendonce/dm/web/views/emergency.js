/** @import { Entry, HandOff, Session } from "../types.js" */
import { smsLink } from "/sendonce/emergency.js";
import { PLATFORM } from "../model/emergency.js";
import { newestFirst, outcomeOf, recipientFor, recipients } from "../model/emergency-rules.js";
import { keptInTab, recall, remember } from "../model/storage.js";
import { addressOf } from "../model/unsent.js";
import { h, icon, ignoreTapsBriefly, show } from "./dom.js";
import {
  announce,
  askFirst,
  bar,
  button,
  copyButton,
  dialog,
  field,
  form,
  fullTime,
  stateMark,
  toast,
} from "./parts.js";
import { unsentEmergency } from "./sign-in.js";

const RECENT_MS = 24 * 3600_000;
const ROUTES = {
  background:
    "It goes over the internet as soon as there is a connection. If you close this page, the browser tries only a few more times, so keep it open or use SMS.",
  foreground:
    "It goes over the internet only while this page is open and connected. If you can’t keep it open, use SMS.",
};
const FATES = {
  stopped: "It did not arrive over the internet, and it never will.",
  arrived: "It had already arrived over the internet.",
  asking: "It may have arrived over the internet. DM has stopped sending it, and is finding out.",
  unknown: "It may have arrived over the internet. DM has stopped sending it, and cannot find out.",
};
const WILL_BE_HELD =
  "Another message has not gone yet, so a new one will be held until you press its own Send button below.";
const UNSTORED = "This browser cannot store these words. They are lost if you leave this screen.";

/** @param {Session} session */
const routeOf = ({ emergency }) => ROUTES[emergency.route];

/** @param {Session} session @param {string} chosen */
function recipientsOf({ conversations, me }, chosen) {
  const summaries = [...conversations.values()].map(({ summary }) => summary);
  return recipients(summaries, me, chosen);
}

/** Says what became of a message that was just queued. A held one can go at once. @param {Session} session @param {Awaited<ReturnType<Session["emergency"]["write"]>>} written */
function tell({ emergency }, written) {
  const { item, held, duplicate } = written;
  const words = outcomeOf(written);
  if (held && duplicate) askFirst("Not sent yet", words, "Send", () => emergency.release(item.key));
  else if (words) toast(words);
  else announce("Waiting to go.");
  document.getElementById(item.key)?.scrollIntoView({ block: "nearest" });
}

/**
 * @param {string} text
 * @param {(numbers: string[]) => Promise<{link: string, mayArriveTwice?: boolean}>} [handOff] For a queued message.
 */
function smsDialog(
  text,
  handOff = async (numbers) => ({ link: smsLink(numbers, text, PLATFORM) }),
) {
  const to = field(
    "Phone number",
    { name: "to", type: "tel", autocomplete: "off" },
    "For several, put commas between them.",
  );
  const prepare = form([to], "Prepare the SMS", async (values) => {
    const { link, mayArriveTwice } = await handOff(
      values.to.split(/[,;]/).filter((each) => each.trim()),
    );
    const open = h("a.button.primary", { href: link }, "Open my SMS app");
    const twice =
      mayArriveTwice &&
      h("p.problem", "It may also have got through over the internet, so it could arrive twice.");
    prepare.replaceWith(
      h("div.form", h("p", "It is not sent until you press Send in your SMS app."), twice, open),
    );
    open.focus();
  });
  const quote = h("p.text.note", { dir: "auto" }, text);
  dialog(
    "Send by SMS",
    quote,
    prepare,
    copyButton(() => text),
  ).classList.add("large");
}

/** The messages that are waiting, were handed to SMS, or arrived lately. @param {Session} session */
function pastMessages(session) {
  const { emergency } = session;
  const element = h("div.stack");
  /** Copies that were removed from this screen, each of which leaves an Undo. @type {HandOff[]} */
  let removed = [];

  /** A button whose action moves the cards. @param {string} label @param {() => unknown} action @param {string} [style] */
  const moving = (label, action, style) =>
    button(
      label,
      () => {
        ignoreTapsBriefly(element);
        return action();
      },
      style,
    );

  /** @param {any} status @param {string} address @param {string} text @param {Date} written @param {...any} parts */
  const note = (status, address, text, written, ...parts) =>
    h(
      "article.card",
      status,
      h("p.text", { dir: "auto" }, text),
      h(
        "p.hint",
        "To ",
        h("bdi", recipientsOf(session, address).get(address) ?? address),
        ` · written ${fullTime(written)}`,
      ),
      parts,
    );

  /** @param {Entry & {address: string}} entry */
  function drawUnsent({ id, address, content, state, time, note: why }) {
    const text = content.message_content;
    const actions = h(
      "div.actions",
      state !== "waiting" &&
        moving(state === "held" ? "Send" : "Retry", () => emergency.release(id), ".alarm"),
      button("SMS", () => smsDialog(text, (numbers) => emergency.handOff(id, numbers))),
      copyButton(() => text),
      moving("Cancel", () => emergency.cancel(id)),
    );
    return note(
      stateMark(state),
      address,
      text,
      time,
      { id },
      h("p", why ?? routeOf(session)),
      actions,
    );
  }

  /** @param {HandOff} copy */
  function drawHandOff(copy) {
    const { key, address, text, writtenAt, fate, isCancelled } = copy;
    const again = async () => tell(session, await emergency.queueAgain(copy));
    const remove = () => {
      removed.push(copy);
      emergency.forget(key);
    };
    const undo = () => {
      removed = removed.filter((each) => each !== copy);
      return emergency.restore(copy);
    };
    if (removed.includes(copy)) {
      const words = h("span.lines", h("span.hint", "Removed: ", h("bdi", text)));
      return h("div.row", { id: key }, words, moving("Undo", undo));
    }
    const actions = h(
      "div.actions",
      fate !== "arrived" && moving("Queue again", again),
      button("SMS", () => smsDialog(text)),
      copyButton(() => text),
      moving("Remove", remove),
    );
    const status = isCancelled
      ? h("span.state", icon("close"), fate === "arrived" ? "Too late to cancel" : "Cancelled")
      : h("span.state", icon("phone"), "Handed to SMS");
    const sms = !isCancelled && " Only your SMS app knows whether the SMS went.";
    const words = h("p", fate && FATES[fate], sms);
    return note(status, address, text, new Date(writtenAt), { id: key }, words, actions);
  }

  function update() {
    const unsent = emergency.items.map((item) => ({
      ...emergency.entryFor(item),
      address: addressOf(item),
    }));
    const held = unsent.filter(({ state }) => state === "held").length;
    const arrived = emergency.arrivedSince(Date.now() - RECENT_MS);
    const handOffs = newestFirst([...emergency.handOffs, ...removed], (copy) => copy.writtenAt);
    show(element, [unsent, handOffs, removed, arrived, routeOf(session)], () => [
      unsent.map(drawUnsent),
      held > 1 && moving(`Send all ${held} held messages`, () => emergency.release(), ".alarm"),
      handOffs.map(drawHandOff),
      arrived.map(({ state, address, message_content, written_at, created_at }) =>
        note(stateMark(state), address, message_content, new Date(written_at ?? created_at)),
      ),
    ]);
  }
  return { element, update };
}

/** @param {Session} session @param {HTMLTextAreaElement} text @param {string} wanted @param {() => void} keepText */
function sender(session, text, wanted, keepText) {
  const to = h("select", { name: "address", required: true });
  const route = h("p.hint");
  const past = pastMessages(session);
  const reminder = h("div.stack");
  const name = `emergency-to ${session.me.id}`;
  let chosen = recipientFor({ text: text.value, to: recall(name) ?? "" }, wanted);
  to.onchange = () => {
    chosen = to.value;
    remember(name, chosen);
    history.replaceState(null, "", `#/emergency/${chosen}`);
  };
  text.addEventListener("input", () => remember(name, chosen));
  const element = form(
    [field("To", to), field("What is happening, and where are you?", text), route],
    "Send emergency message",
    async ({ address }) => {
      const words = text.value;
      const written = await session.emergency.write(address, words);
      if (text.value === words) text.value = "";
      keepText();
      tell(session, written);
    },
    ".alarm",
  );
  session.emergency.findRoute();
  return {
    element,
    reminder,
    past: past.element,
    update() {
      const known = [...recipientsOf(session, chosen)];
      show(to, known, () => [
        h("option", { value: "" }, known.length ? "Choose…" : "No conversations yet: use SMS"),
        known.map(([value, name]) =>
          h("option", { value, selected: value === chosen }, `\u2068${name}\u2069 (${value})`),
        ),
      ]);
      route.textContent = session.emergency.wouldHold ? WILL_BE_HELD : routeOf(session);
      past.update();
      const count = session.emergency.items.length;
      const words =
        count > 1 ? `${count} messages have not gone yet` : "1 message has not gone yet";
      show(
        reminder,
        count,
        () =>
          count && button([words, icon("down")], () => past.element.scrollIntoView(), ".pending"),
      );
    },
  };
}

/** Signed out, it still offers SMS. @param {Session | null} session */
export function emergencyScreen(session, address = "") {
  const name = `emergency-text ${session?.me.id ?? ""}`;
  // Signed out, the words outlast a reload, but are not there for the next person.
  const store = session ? { recall, remember } : keptInTab;
  if (!session) {
    remember(name, null); // Where format 1 kept them.
    addEventListener("hashchange", () => store.remember(name, null), { once: true });
  }
  const warning = h("div", { role: "alert" });
  const keepText = () => {
    const isLost = !store.remember(name, text.value || null) && text.value !== "";
    show(warning, isLost, () => isLost && h("p.problem", UNSTORED));
    warning.hidden = !isLost;
  };
  warning.hidden = true;
  const text = h(
    "textarea",
    { rows: 3, dir: "auto", required: true, oninput: keepText },
    store.recall(name),
  );
  const useSms = () => {
    if (!text.value.trim()) text.value = ""; // So that the browser asks for words.
    if (text.reportValidity()) smsDialog(text.value.trim());
  };
  const queue = session && sender(session, text, address, keepText);
  const callFirst = h(
    "div.call-first",
    icon("phone"),
    h(
      "p",
      h("b", "Call your local emergency number first."),
      "DM does not contact emergency services.",
    ),
  );
  const compose = h(
    "div.card",
    queue?.element ?? [
      unsentEmergency(),
      field("What is happening, and where are you?", text),
      h("p.hint", "You are not signed in, so this can only go by SMS."),
    ],
    warning,
    h(
      "div.actions",
      button("Use SMS", useSms),
      copyButton(() => text.value),
    ),
  );
  const body = h(
    "div.scroll",
    h("div.page.large", callFirst, queue?.reminder, compose, queue?.past),
  );
  return {
    element: h(
      session ? "div.pane" : "main.pane",
      bar(h("h1", { tabindex: -1 }, "Emergency")),
      body,
    ),
    update: queue?.update,
  };
}

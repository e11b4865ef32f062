/** @import { Entry, Message, Session } from "../types.js" */
/** @import { Row } from "./bubble.js" */
import { gist } from "../model/content.js";
import { bubble } from "./bubble.js";
import { composer } from "./composer.js";
import { h, keyed, show } from "./dom.js";
import {
  announce,
  avatar,
  bar,
  button,
  dayName,
  empty,
  groupLink,
  iconButton,
  isSameDay,
  sosLink,
} from "./parts.js";

// The page holds a window on the thread, so that a long one is as quick as a short one.
const STEP = 50;
const WINDOW = 150;
const NEAR_PX = 400;
const AT_BOTTOM_PX = 40;
const RUN_MS = 5 * 60_000;

/** @param {Session} session @param {string} address */
export function threadScreen(session, address) {
  const conversation = session.conversation(address);
  const firstUnread = conversation.firstUnreadSeq;
  /** The `seq` that the window ends at; null while it follows the latest. @type {number | null} */
  let end = null;
  let size = STEP;
  let isAtBottom = true;
  let announced = conversation.lastSeq;
  /** @type {{status: number} | null} */
  let problem = null;
  let loadedOn = "";

  const title = h("div.title");
  const heading = h("h1", { tabindex: -1 });
  const [picture, subtitle, top, list] = [h("div"), h("p.hint"), h("div.filler"), h("ol")];
  const scroller = h(
    "div.scroll.thread",
    { role: "region", "aria-label": "Messages", tabindex: 0 },
    top,
    list,
  );
  const latest = h("div.latest", iconButton("down", "Go to the latest message", goToLatest));
  const writer = composer(session, address, goToLatest);
  const setRows = keyed(list, (/** @type {Row} */ row) =>
    bubble(session, address, row, writer.focus),
  );
  title.append(heading, subtitle);

  /** @param {Message} message @returns {Entry} */
  const entryFor = (message) => ({
    id: message.key ?? message.id,
    content: message,
    sender: message.sender,
    time: new Date(message.created_at),
    isEmergency: message.emergency,
    state: conversation.stateOf(message),
    message,
  });

  function visibleMessages() {
    const stop = conversation.messages.findLastIndex(({ seq }) => seq <= (end ?? seq)) + 1;
    return conversation.messages.slice(Math.max(0, stop - size), stop);
  }

  /** @param {Entry} entry @param {number} at @param {Entry[]} entries @returns {Row} */
  function rowFor(entry, at, entries) {
    const before = entries[at - 1];
    const day = before && isSameDay(before.time, entry.time) ? "" : dayName(entry.time);
    const startsRun =
      !!day || before.sender !== entry.sender || +entry.time - +before.time > RUN_MS;
    return { ...entry, day, startsRun, startsUnread: entry.message?.seq === firstUnread };
  }

  /** @param {boolean} hasEarlier @param {boolean} isBare */
  function drawTop(hasEarlier, isBare) {
    if (problem?.status === 404)
      return empty("alert", "No such conversation", `Check the address: ${address}`);
    const isUnknown = isBare && !conversation.summary.participants.length;
    if (isUnknown && !problem) return h("p.day", "Loading…");
    if ((hasEarlier || isUnknown) && problem)
      return h("p.day", "Earlier messages will load once you are connected.");
    if (hasEarlier) return button("Show earlier messages", showEarlier);
    return (
      isBare &&
      empty("chat", "No messages yet", "Say hello. It will go even if the signal comes and goes.")
    );
  }

  /** Keeps what is being read in its place while rows come and go above it. @param {() => void} change */
  function keepingPlace(change) {
    const anchor = /** @type {HTMLElement[]} */ ([...list.children]).find(
      (row) => !isAtBottom && row.offsetTop >= scroller.scrollTop,
    );
    const offset = (anchor?.offsetTop ?? 0) - scroller.scrollTop;
    change();
    if (isAtBottom) scroller.scrollTop = scroller.scrollHeight;
    else if (anchor?.isConnected) scroller.scrollTop = anchor.offsetTop - offset;
  }

  function update() {
    const { name, kind, participants } = conversation.summary;
    const about =
      kind === "group" ? participants.map(({ id }) => conversation.nameOf(id)) : [address];
    if (address.startsWith("si:")) about.push("agent");
    show(heading, name, () => h("bdi", name));
    show(picture, name, () => avatar(address, name));
    show(subtitle, about, () => about.map((each, at) => [at && ", ", h("bdi", each)]));
    writer.update();

    if (end && !visibleMessages().length) end = null;
    const messages = visibleMessages();
    const entries = [...messages.map(entryFor), ...(end ? [] : session.unsent(address))];
    const hasEarlier = messages[0]?.seq > 1;
    keepingPlace(() => {
      setRows(entries.map(rowFor));
      const facts = [hasEarlier, !entries.length, participants.length, problem?.status];
      show(top, facts, () => drawTop(hasEarlier, !entries.length));
    });
    if (!loadedOn) startAtUnread();
    latest.hidden = isAtBottom;
    noteReading();
    load();
  }

  function startAtUnread() {
    const mark = /** @type {HTMLElement | null} */ (list.querySelector(".new"));
    if (!mark || mark.offsetTop > scroller.scrollTop - AT_BOTTOM_PX) return;
    scroller.scrollTop = mark.offsetTop;
    isAtBottom = false;
  }

  function noteReading() {
    const last = conversation.messages.at(-1);
    if (!last || document.hidden) return;
    if (last.seq > announced && last.sender !== session.me.id) {
      announce(`${conversation.nameOf(last.sender)}: ${gist(last)}`);
    }
    announced = last.seq;
    if (isAtBottom && conversation.through >= last.seq) conversation.markRead();
  }

  /** @param {() => Promise<unknown>} request */
  async function fetching(request) {
    problem = await request().then(
      () => null,
      (error) => error,
    );
    session.changed();
  }

  /** Once for each state of the link and each new message, which may have left a gap. */
  function load() {
    const occasion = `${session.link} ${conversation.lastSeq}`;
    if (loadedOn === occasion) return;
    loadedOn = occasion;
    fetching(async () => {
      await conversation.describe();
      await conversation.catchUp();
    });
  }

  async function showEarlier() {
    const [first] = visibleMessages();
    if (first === conversation.messages[0]) await fetching(() => conversation.loadEarlier());
    const messages = visibleMessages();
    if (messages[0] === conversation.messages[0] || messages[0].seq > first.seq + STEP) return;
    if (size < WINDOW) size += STEP;
    else end = messages[messages.length - 1 - STEP].seq;
    isAtBottom = false;
    update();
  }

  function goToLatest() {
    size = STEP;
    end = null;
    isAtBottom = true;
    session.changed();
  }

  scroller.onscroll = () => {
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    const wasAtBottom = isAtBottom;
    const isMoving = end && below < NEAR_PX;
    if (end && isMoving) end = end + STEP < conversation.lastSeq ? end + STEP : null;
    isAtBottom = !end && !isMoving && below < AT_BOTTOM_PX;
    if (isMoving || isAtBottom !== wasAtBottom) update();
    if (!isAtBottom && !problem && scroller.scrollTop < NEAR_PX && visibleMessages()[0]?.seq > 1)
      showEarlier();
  };
  const resizing = new ResizeObserver(() => keepingPlace(() => {}));
  for (const element of [scroller, list]) resizing.observe(element);
  addEventListener("visibilitychange", update);

  return {
    element: h(
      "div.pane",
      writer.dropTarget,
      bar(picture, title, groupLink(address), sosLink(address)),
      scroller,
      latest,
      writer.element,
    ),
    update,
    close() {
      removeEventListener("visibilitychange", update);
      resizing.disconnect();
      writer.close();
    },
  };
}

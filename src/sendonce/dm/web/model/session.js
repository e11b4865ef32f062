/** @import { Account, Entry, Message, Summary } from "../types.js" */
import { apiFor, ignoreApiError, listAll } from "./api.js";
import { Conversation } from "./conversation.js";
import { Draft, draftPrefix } from "./draft.js";
import { isOnlyHere } from "./draft-rules.js";
import { Emergency } from "./emergency.js";
import { closeNotifications } from "./notifications.js";
import { forgetSent, isKept, openReceipts } from "./queues.js";
import { reachability } from "./reachability.js";
import { readSeq } from "./reading-rules.js";
import { Sending } from "./sending.js";
import { copyFor, namesAfter } from "./storage.js";
import { listen } from "./stream.js";

const THREADS_FETCHED_AHEAD = 8;
const MESSAGES_FETCHED_AHEAD = 50;

/** All that one account has on this page. Views read it, and are told when it has changed. */
export class Session {
  /** @type {"starting" | "live" | "lost" | "lapsed"} */
  link = "starting";
  /** The conversations have been listed, now or on an earlier visit. */
  isListed = false;
  canQueue = true;
  #isKept = true;
  /** @type {Map<string, Conversation>} */
  conversations = new Map();
  /** @type {Map<string, Draft>} */
  drafts = new Map();
  #isChanged = false;
  #copyTimer = 0;
  #stopListening = () => {};
  #onChange;
  #copy;

  /** @param {Account} me @param {() => void} onChange */
  constructor(me, onChange) {
    this.me = me;
    this.api = apiFor(me.id);
    this.sending = new Sending(this);
    this.emergency = new Emergency(this);
    this.receipts = openReceipts(me.id);
    this.#onChange = onChange;
    this.#copy = copyFor(me.id);
  }

  async start() {
    for (const kept of (await this.#copy.read()) ?? []) {
      this.conversation(kept.summary.address).restore(kept);
      this.isListed = true;
    }
    await Promise.all([this.sending.start(), this.emergency.start()]).catch(() => {
      this.canQueue = false;
    });
    // A receipt is refused only if its conversation or its message is gone.
    this.receipts.subscribe(({ key, status }) => status === "stuck" && this.receipts.discard(key));
    if (this.canQueue) this.receipts.start();
    isKept(this.me.id).then((answer) => {
      this.#isKept = answer;
      this.changed();
    });
    const readDrafts = () => {
      for (const address of namesAfter(draftPrefix(this.me.id))) this.draft(address);
      for (const draft of this.drafts.values()) draft.reread();
      this.changed();
    };
    readDrafts();
    addEventListener("storage", readDrafts);
    reachability.addEventListener("change", () => {
      if (reachability.isOnline) this.#wake();
      this.changed();
    });
    addEventListener("pagehide", () => this.#copyTimer > 0 && this.#keepCopy());
    // A proxy may hold the stream back, and the list must not wait for it.
    setTimeout(() => this.link === "starting" && this.refresh(), 4000);
    this.#stopListening = listen(this.me.id, {
      ready: () => {
        if (this.link === "lost") this.#wake();
        this.link = "live";
        this.refresh();
      },
      lost: () => {
        if (this.link !== "lapsed") this.link = "lost";
        this.refresh();
      },
      message: (message) => this.receive(message),
      receipt: (receipt) => this.conversation(receipt.address).learn(receipt),
      conversation: (summary) => this.conversation(summary.address).learn(summary),
      left: ({ address }) => this.leave(address),
      draft: (drafts) => {
        this.conversation(drafts.address).describe().catch(ignoreApiError);
        this.draft(drafts.address).hear(drafts);
      },
    });
  }

  changed() {
    if (this.#isChanged) return;
    this.#isChanged = true;
    this.#copyTimer ||= setTimeout(() => this.#keepCopy(), 1000);
    queueMicrotask(() => {
      this.#isChanged = false;
      this.#onChange();
    });
  }

  /** @param {string} address */
  conversation(address) {
    const conversation = this.conversations.get(address) ?? new Conversation(this, address);
    this.conversations.set(address, conversation);
    return conversation;
  }

  /** @param {string} address */
  draft(address) {
    const draft = this.drafts.get(address) ?? new Draft(this, address);
    this.drafts.set(address, draft);
    return draft;
  }

  /** This account is no longer in the group. Its unsent words there stay. @param {string} address */
  leave(address) {
    const conversation = this.conversation(address);
    conversation.forget();
    conversation.learn({ name: address, participants: [], last_message: null, unread_count: 0 });
  }

  /** What is still to go in a conversation. @param {string} address @returns {Entry[]} */
  unsent(address) {
    const entries = this.#queues.flatMap((queue) => queue.entries(address));
    return entries.filter((entry) => !this.conversation(address).keys.has(entry.id));
  }

  /** @param {Message} message */
  receive(message) {
    const conversation = this.conversation(message.address);
    conversation.add([message]);
    conversation.describe().catch(ignoreApiError);
  }

  /** The service has shown us this account's message with this key. @param {string | null} key */
  settle(key) {
    for (const queue of this.#queues) queue.settle(key);
  }

  async refresh() {
    this.changed();
    const held = [...this.conversations].map(([address, { lastSeq }]) => ({ address, lastSeq }));
    try {
      /** @type {Summary[]} */
      const summaries = await listAll(this.api, "/conversations");
      this.isListed = true;
      const listed = new Map(summaries.map((summary) => [summary.address, summary]));
      for (const { address, lastSeq } of held) {
        const listedSeq = listed.get(address)?.last_message?.seq ?? 0;
        if (address.startsWith("g:") && !listed.has(address)) this.leave(address);
        else if (listedSeq < lastSeq) this.conversation(address).forget();
      }
      for (const summary of summaries) this.conversation(summary.address).learn(summary);
      this.#catchUpDrafts(listed);
      for (const [place, { address }] of summaries.entries()) {
        const conversation = this.conversation(address);
        const { unreadCount, lastSeq } = conversation;
        const upTo = unreadCount ? readSeq(conversation) + MESSAGES_FETCHED_AHEAD : lastSeq;
        if (unreadCount || place < THREADS_FETCHED_AHEAD)
          await conversation.fetch(Math.min(upTo, lastSeq) - MESSAGES_FETCHED_AHEAD, upTo);
      }
    } catch (/** @type {any} */ error) {
      ignoreApiError(error);
      if (error.status === 401) this.link = "lapsed";
      else if (this.link === "live") setTimeout(() => this.refresh(), 10_000);
    }
    this.changed();
  }

  /** How many messages and drafts are on this device alone. */
  countUnsent() {
    const drafts = [...this.drafts.values()].filter(({ state }) => isOnlyHere(state));
    const items = this.#queues.flatMap((queue) => queue.items);
    return drafts.length + items.filter((item) => item.payload).length;
  }

  /** Something will stay unsent for a while, in storage that the browser may clear. */
  get mayLoseUnsent() {
    const isCutOff = !reachability.isOnline || ["lost", "lapsed"].includes(this.link);
    const items = this.#queues.flatMap((queue) => queue.items);
    return (
      !this.#isKept && items.some((item) => item.status !== "sent" && (isCutOff || item.reason))
    );
  }

  /** A draft is on this page alone, since the browser refused to store it. */
  get hasUnstoredDraft() {
    return [...this.drafts.values()].some(({ state, isStored }) => !isStored && isOnlyHere(state));
  }

  async signOut() {
    await this.api("DELETE", "/session").catch((error) => {
      if (error.status !== 401) throw error;
    });
    await this.lock();
  }

  /** Unsent words stay for the account's return. Copies of what the service has are erased. */
  async lock() {
    this.#stopListening();
    clearTimeout(this.#copyTimer);
    this.#copyTimer = -1;
    await this.#copy.erase();
    await Promise.allSettled([
      closeNotifications(),
      forgetSent("messages", this.sending.outbox),
      forgetSent("emergency", this.emergency.outbox),
    ]);
    for (const draft of this.drafts.values()) draft.signOut();
  }

  /** Drafts are fetched now, to be there when the link is not. @param {Map<string, Summary>} listed */
  #catchUpDrafts(listed) {
    for (const { address, draft_version, displaced_count } of listed.values())
      if (draft_version || displaced_count) this.draft(address);
    for (const [address, draft] of this.drafts) {
      const revision = listed.get(address)?.draft_revision;
      // A conversation that had only a draft leaves the list with it.
      if (revision !== undefined || draft.state.version) draft.hear({ revision: revision ?? 0 });
      else draft.sync();
    }
  }

  get #queues() {
    return [this.sending, this.emergency];
  }

  #wake() {
    for (const outbox of [this.sending.outbox, this.emergency.outbox, this.receipts])
      outbox.wake().catch(() => {});
  }

  /** A message is delivered once it is in this copy. */
  async #keepCopy() {
    this.#copyTimer = 0;
    if (!this.isListed) return;
    const copies = [...this.conversations.values()].map((each) => each.toJSON());
    const isStored = (await this.#copy.write(copies)) !== null;
    for (const { summary, messages } of copies)
      this.conversation(summary.address).giveReceipts(isStored ? messages : []);
  }
}

/** @import { Account, Entry, Message, Summary } from "../types.js" */
import { apiFor, ignoreApiError, listAll } from "./api.js";
import { isEmpty } from "./content.js";
import { Conversation } from "./conversation.js";
import { Draft, draftPrefix } from "./draft.js";
import { offers } from "./draft-rules.js";
import { Emergency } from "./emergency.js";
import { forgetSent, isKept } from "./queues.js";
import { Sending } from "./sending.js";
import { copyFor, namesAfter, remember } from "./storage.js";
import { listen } from "./stream.js";

const THREADS_FETCHED_AHEAD = 8;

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
  /** Whose draft changed while the list was on its way, so that the list is out of date. @type {Set<string>} */
  #newerThanList = new Set();
  #isListFresh = false;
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
    addEventListener("online", () => this.changed());
    addEventListener("pagehide", () => this.#copyTimer > 0 && this.#keepCopy());
    // A proxy may hold the stream back, and the list must not wait for it.
    setTimeout(() => this.link === "starting" && this.refresh(), 4000);
    this.#stopListening = listen(this.me.id, {
      ready: () => {
        if (this.link === "lost")
          for (const queue of this.#queues) queue.outbox.wake().catch(() => {});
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
      draft: ({ address, draft }) => {
        this.#newerThanList.add(address);
        this.conversation(address).learn({ draft_version: draft?.version ?? null });
        this.conversation(address).describe().catch(ignoreApiError);
        this.draft(address).hear(draft?.version, draft);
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
    let draft = this.drafts.get(address);
    if (!draft) {
      draft = new Draft(this, address);
      this.drafts.set(address, draft);
      const { draft_version } = this.conversation(address).summary;
      if (this.#isListFresh) draft.hear(draft_version);
    }
    return draft;
  }

  /** What is still to go in a conversation. @param {string} address @returns {Entry[]} */
  unsent(address) {
    const entries = this.#queues.flatMap((queue) => queue.entries(address));
    return entries.filter((entry) => !this.conversation(address).keys.has(entry.id));
  }

  /** @param {Message} message */
  receive(message) {
    const { address, key, seq, sender } = message;
    const conversation = this.conversation(address);
    if (sender === this.me.id) {
      this.drafts.get(address)?.notice(message, this.sending.keys.has(key ?? ""));
    } else if (seq > conversation.lastSeq) conversation.summary.unread_count++;
    conversation.add([message]);
    conversation.describe().catch(ignoreApiError);
    conversation.giveReceipt();
  }

  /** The service has shown us this account's message with this key. @param {string | null} key */
  settle(key) {
    for (const queue of this.#queues) queue.settle(key);
  }

  async refresh() {
    this.changed();
    this.#newerThanList.clear();
    const held = [...this.conversations].map(([address, { lastSeq }]) => ({ address, lastSeq }));
    try {
      /** @type {Summary[]} */
      const summaries = await listAll(this.api, "/conversations");
      this.isListed = this.#isListFresh = true;
      const listed = new Map(summaries.map((summary) => [summary.address, summary]));
      for (const { address, lastSeq } of held) {
        const listedSeq = listed.get(address)?.last_message?.seq ?? 0;
        if (listedSeq < lastSeq) this.conversation(address).forget();
      }
      for (const summary of summaries) this.conversation(summary.address).learn(summary);
      for (const [address, draft] of this.drafts) {
        if (!this.#newerThanList.has(address)) draft.hear(listed.get(address)?.draft_version);
      }
      for (const [place, { address, draft_version }] of summaries.entries()) {
        if (draft_version) this.draft(address); // Fetched now, to be there when the link is not.
        const conversation = this.conversation(address);
        if (place < THREADS_FETCHED_AHEAD) await conversation.catchUp();
        await conversation.giveReceipt();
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
    const isCutOff = !navigator.onLine || ["lost", "lapsed"].includes(this.link);
    const items = this.#queues.flatMap((queue) => queue.items);
    return (
      !this.#isKept && items.some((item) => item.status !== "sent" && (isCutOff || item.reason))
    );
  }

  /** A draft is on this page alone, since the browser refused to store it. */
  get hasUnstoredDraft() {
    return [...this.drafts.values()].some(({ state, isStored }) => !isStored && isOnlyHere(state));
  }

  /** Unsent words stay for the account's return. Copies of what the service has are erased. */
  async signOut() {
    await this.api("DELETE", "/session").catch((error) => {
      if (error.status !== 401) throw error;
    });
    this.#stopListening();
    clearTimeout(this.#copyTimer);
    this.#copyTimer = -1;
    await this.#copy.erase();
    await Promise.allSettled([
      forgetSent("messages", this.sending.outbox),
      forgetSent("emergency", this.emergency.outbox),
    ]);
    for (const [address, { state }] of this.drafts) {
      // An emptied composer's version shows that the service's draft is already in the outbox.
      const wasQueued = isEmpty(state.content) && this.unsent(address).length > 0;
      if (!isOnlyHere(state) && !wasQueued) remember(draftPrefix(this.me.id) + address, null);
    }
  }

  get #queues() {
    return [this.sending, this.emergency];
  }

  #keepCopy() {
    this.#copyTimer = 0;
    if (this.isListed) this.#copy.write([...this.conversations.values()]);
  }
}

/** @param {import("../types.js").DraftState} state */
const isOnlyHere = (state) =>
  (state.isDirty && !isEmpty(state.content)) || offers(state).length > 0;

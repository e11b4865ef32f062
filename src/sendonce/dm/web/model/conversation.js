/** @import { Message, Session, Summary } from "../types.js" */
import { ignoreApiError } from "./api.js";

const KEPT_OFFLINE = 50;

/** What this device knows of one conversation. */
export class Conversation {
  /** In order. @type {Message[]} */
  messages = [];
  /** From the first message held up to this `seq`, none is missing. */
  through = 0;
  readUpTo = 0;
  /** Of this account's messages that are known to have arrived. @type {Set<string | null>} */
  keys = new Set();
  /** The receipts that the service has had from this page. */
  #told = { delivered: 0, read: 0 };
  /** @type {Promise<unknown>} */
  #loading = Promise.resolve();
  /** Messages that a reply refers to, by id; null while not known. @type {Map<string, Message | null>} */
  #quoted = new Map();
  #session;
  #path;

  /** @param {Session} session @param {string} address */
  constructor(session, address) {
    this.#session = session;
    this.#path = `/conversations/${address}`;
    /** Until the service has been asked. @type {Summary} */
    this.summary = {
      address,
      kind: address.startsWith("g:") ? "group" : "direct",
      name: address,
      participants: [],
      last_message: null,
      unread_count: 0,
      maker: null,
      draft_version: null,
      draft_revision: 0,
      displaced_count: 0,
      delivered_seq: 0,
      read_seq: 0,
    };
  }

  get lastSeq() {
    return this.messages.at(-1)?.seq ?? 0;
  }

  get unreadCount() {
    return this.readUpTo < this.lastSeq ? this.summary.unread_count : 0;
  }

  get firstUnreadSeq() {
    const theirs = this.messages.filter(({ sender }) => sender !== this.#session.me.id);
    return this.unreadCount && theirs.at(-this.unreadCount)?.seq;
  }

  /** @param {string} id */
  nameOf(id) {
    if (id === this.#session.me.id) return "You";
    return this.summary.participants.find((each) => each.id === id)?.name ?? id;
  }

  /** @param {Message} message */
  stateOf({ seq, state }) {
    if (seq <= this.summary.read_seq) return "read";
    return state === "sent" && seq <= this.summary.delivered_seq ? "delivered" : state;
  }

  /** Fetches it if it is older than those held. @param {string} id */
  quoted(id) {
    if (!this.#quoted.has(id)) {
      const held = this.messages.findLast((message) => message.id === id);
      this.#quoted.set(id, held ?? null);
      if (!held) this.#fetchQuoted(id).catch(ignoreApiError);
    }
    return this.#quoted.get(id);
  }

  /** A summary or a receipt, either of which may be late. @param {Partial<Summary>} news */
  learn(news) {
    const { delivered_seq, read_seq, unread_count } = this.summary;
    const isOld = "last_message" in news && (news.last_message?.seq ?? 0) < this.lastSeq;
    this.summary = {
      ...this.summary,
      ...news,
      unread_count: Math.max(news.unread_count ?? unread_count, isOld ? unread_count : 0),
      delivered_seq: Math.max(delivered_seq, news.delivered_seq ?? 0),
      read_seq: Math.max(read_seq, news.read_seq ?? 0),
    };
    if (news.last_message) this.add([news.last_message]);
    this.#session.changed();
  }

  /** @param {Message[]} messages @param {number} through If they are known to leave no gap. */
  add(messages, through = 0) {
    const bySeq = new Map(this.messages.map((each) => [each.seq, each]));
    const clashes = (/** @type {Message} */ { seq, created_at }) =>
      created_at !== (bySeq.get(seq)?.created_at ?? created_at);
    if (messages.some(clashes)) {
      this.forget();
      bySeq.clear();
    }
    for (const message of messages) {
      if (!bySeq.has(message.seq)) bySeq.set(message.seq, message);
      this.keys.add(message.key);
      if (message.sender === this.#session.me.id) this.#session.settle(message.key);
    }
    this.messages = [...bySeq.values()].sort((a, b) => a.seq - b.seq);
    this.through = Math.max(this.through, through);
    while (bySeq.has(this.through + 1)) this.through++;
    this.#session.changed();
  }

  /** Asks who is in it, if that is not known. */
  describe() {
    return this.#inTurn(async () => {
      if (!this.summary.participants.length) this.learn(await this.#session.api("GET", this.#path));
    });
  }

  /** The service was restored from a backup, so what we hold is not its history any more. */
  forget() {
    this.messages = [];
    this.through = this.readUpTo = this.summary.delivered_seq = this.summary.read_seq = 0;
    this.#told = { delivered: 0, read: 0 };
    this.#quoted.clear();
    this.keys.clear();
  }

  catchUp() {
    return this.#inTurn(async () => {
      if (this.through >= this.lastSeq) return;
      // One message overlaps, to show whether the histories still agree.
      const { items, next_cursor } = await this.#page(`after=${Math.max(0, this.through - 1)}`);
      // Too many were missed to join them to the older ones, which load again on scrolling.
      if (next_cursor) this.messages = this.messages.filter(({ seq }) => seq > items[0].seq);
      this.add(items, items[0]?.seq);
    });
  }

  loadEarlier() {
    const { seq } = this.messages[0];
    return this.#inTurn(async () => {
      if (this.messages[0].seq === seq) this.add((await this.#page(`cursor=${seq}`)).items);
    });
  }

  markRead() {
    if (this.readUpTo >= this.lastSeq) return;
    this.readUpTo = this.lastSeq;
    this.#session.changed();
    this.giveReceipt();
  }

  /** One that fails is given after the next reconnection. */
  giveReceipt() {
    const give = async () => {
      const status = this.readUpTo < this.lastSeq ? "delivered" : "read";
      const up_to = this.lastSeq;
      if (!this.summary.unread_count || this.#told[status] >= up_to) return;
      const receipt = await this.#session.api("POST", `${this.#path}/receipts`, { status, up_to });
      this.#told[status] = up_to;
      if (up_to === this.lastSeq) this.learn(receipt);
    };
    return this.#inTurn(give).catch(ignoreApiError);
  }

  /** @param {ReturnType<Conversation["toJSON"]>} kept */
  restore({ summary, readUpTo, messages, through }) {
    this.summary = summary;
    this.readUpTo = readUpTo;
    this.add(messages, through);
  }

  toJSON() {
    const { summary, through, readUpTo } = this;
    const messages = this.messages.slice(-KEPT_OFFLINE);
    return { summary, readUpTo, messages, through: through < messages[0]?.seq ? 0 : through };
  }

  /** @param {string} id */
  async #fetchQuoted(id) {
    const path = `${this.#path}/messages/${encodeURIComponent(id)}`;
    this.#quoted.set(id, await this.#session.api("GET", path));
    this.#session.changed();
  }

  /** @param {string} query */
  #page(query) {
    return this.#session.api("GET", `${this.#path}/messages?${query}`);
  }

  /** @param {() => Promise<void>} request */
  #inTurn(request) {
    const done = this.#loading.then(request, request);
    this.#loading = done;
    return done;
  }
}

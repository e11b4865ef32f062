/** @import { Attachment, Choice, Content, DraftRequest, DraftState, Outgoing, ServiceDrafts, Session, Slot, Summary } from "../types.js" */
import { newKey } from "/sendonce/index.js";
import { ApiError } from "./api.js";
import { excessOf, isEmpty, joined, withFile } from "./content.js";
import * as rules from "./draft-rules.js";
import { namesAfter, recall, remember } from "./storage.js";

const QUIET_MS = 1500;
const RETRY_MS = 10_000;
const TAB = newKey();

/** @typedef {{slot: Slot, stored: Promise<Attachment>}} Attaching */

/** @param {string} owner */
export const draftPrefix = (owner) => `draft ${owner} `;

/** One conversation's draft: stored at each edit, and kept in step with the service's. */
export class Draft {
  /** False while the browser refuses to store it. */
  isStored = true;
  /** Why the service refused the last save. */
  refusal = "";
  /** Files on their way into the composer. @type {Set<Attaching>} */
  attaching = new Set();
  /** Messages on their way from the composer to the outbox. @type {Set<Outgoing>} */
  outgoing = new Set();
  /** What the service has announced. A bare revision has yet to be fetched. @type {ServiceDrafts | {revision: number} | null} */
  #news = null;
  #timer = 0;
  /** Requests go one at a time, and so does work on the outbox. @type {Promise<unknown>} */
  #requests;
  /** @type {Promise<unknown>} */
  #outboxWork;
  #session;
  #address;
  #name;

  /** @param {Session} session @param {string} address */
  constructor(session, address) {
    this.#session = session;
    this.#address = address;
    this.#name = draftPrefix(session.me.id) + address;
    const stored = recall(this.#name);
    this.state = rules.opened(stored);
    this.#requests = this.#outboxWork = this.#finishInterruptedSends(stored).catch(() => {});
  }

  /** Files that another device has yet to upload. */
  get missingFiles() {
    // News waits for a pause in the typing, and Send must not.
    const service = { ...this.state.service, ...this.#news };
    const missing = rules.missingFiles({ ...this.state, service });
    return missing.filter((file) => !this.#session.sending.blobOf(file));
  }

  /** Every content whose files must be kept. */
  get contents() {
    const outgoing = [...this.outgoing].map(({ content }) => content);
    return [this.state.content, ...rules.offers(this.state), ...outgoing];
  }

  /** Another tab may have changed it. */
  reread() {
    const stored = this.isStored && recall(this.#name);
    if (stored) this.state = rules.opened(stored);
  }

  /** @param {Partial<Content>} changes */
  edit(changes) {
    this.#byHand((state) => rules.edited(state, changes));
  }

  /** @param {Content} offer @param {Choice} choice */
  choose(offer, choice) {
    this.#byHand((state) => rules.chose(state, offer, choice));
  }

  /** @param {Content} content */
  takeBack(content) {
    this.#byHand((state) => rules.returned(state, content));
  }

  /** @param {Content} content */
  putAside(content) {
    this.#byHand((state) => rules.putAside(state, content));
  }

  /** Adds it to the composer, or to the message that is sent meanwhile. @param {File | Promise<File>} file @param {Slot} slot */
  async attach(file, slot) {
    const stored = this.#inTurn(async () =>
      this.#session.sending.attach(this.#address, await file),
    );
    const job = { slot, stored };
    this.attaching.add(job);
    this.#session.changed();
    try {
      const attachment = await stored;
      if (this.attaching.has(job)) this.#byHand((state) => rules.attached(state, slot, attachment));
    } finally {
      this.attaching.delete(job);
      this.#session.changed();
    }
  }

  /**
   * The message is what stands in the composer now. It moves to a record of its own in the same
   * instant, so later typing and other tabs cannot change it. If it cannot be queued, it comes back.
   */
  async send() {
    this.reread();
    const { content, messageKey, version, discard } = this.state;
    const files = [...this.attaching];
    if (isEmpty(content) && !files.length) return;
    const message = { content, messageKey, version, discard, isWhole: !files.length };
    const name = this.#outgoingPrefix + newKey();
    remember(name, message);
    this.outgoing.add(message);
    this.attaching.clear();
    this.#byHand(rules.sent);
    await this.#inTurn(() => this.#queue(name, message, files));
  }

  /** @param {ServiceDrafts | {revision: number}} news An event, or the revision in a summary. */
  hear(news) {
    if (news.revision > (this.#news?.revision ?? -1)) this.#news = news;
    this.#session.changed();
    this.sync();
  }

  sync() {
    this.#requests = this.#requests
      .then(() => this.#exchange())
      .catch((error) => {
        if (!(error instanceof ApiError)) reportError(error);
        else if (error.isPassing) this.#syncIn(RETRY_MS);
      });
  }

  /** Erases what the service has. */
  signOut() {
    this.#change(rules.signedOut);
  }

  async #exchange() {
    for (;;) {
      this.reread();
      const { lastEdit } = this.state;
      // The tab that is being typed in goes first, so that no other writes over its keystrokes.
      const quietFor = Math.abs(Date.now() - (lastEdit?.at ?? 0));
      const wait = QUIET_MS * (lastEdit?.tab === TAB ? 1 : 2) - quietFor;
      if (wait > 0) return this.#syncIn(wait);
      // A request, once made, must be repeated even if its words are sent meanwhile. So on a
      // doubtful link none is made until the service has answered something.
      if (this.#session.link !== "live" && this.state.isDirty) await this.#discardAndFetch([]);
      const news = this.#news;
      if (news && "draft" in news) this.#change((state) => rules.heard(state, news));
      const unsent = this.#session.unsent(this.#address).map((entry) => entry.content);
      this.#change((state) => rules.advanced(state, unsent));
      const { request, discard, service } = this.state;
      if (request) {
        await this.#save(request);
        continue;
      }
      const mustFetch =
        discard.length || (news && !("draft" in news) && news.revision !== service.revision);
      if (mustFetch) await this.#discardAndFetch(discard);
      if (this.#news === news) this.#news = null;
      if (!mustFetch) return this.state.isDirty && this.#syncIn(RETRY_MS);
    }
  }

  /** @param {DraftRequest} request */
  async #save(request) {
    try {
      const { version } = await this.#session.api(...rules.asCall(this.#address, request));
      this.refusal = "";
      this.#change((state) => rules.answered(state, request, version));
    } catch (error) {
      if (!(error instanceof ApiError) || error.isPassing) throw error;
      const { code } = error.problem;
      this.refusal = code === "draft_sent" ? "" : error.message;
      this.#change((state) => rules.refused(state, request, code));
      if (this.refusal) throw error;
    }
  }

  /** @param {number[]} versions */
  async #discardAndFetch(versions) {
    const { api } = this.#session;
    const path = `/conversations/${this.#address}/drafts`;
    const known = rules.revisionOf(this.state);
    for (const version of versions) await api("DELETE", `${path}/${version}`);
    const drafts = await api("GET", path);
    this.#change((state) => rules.heard(state, drafts, known));
  }

  get #outgoingPrefix() {
    return `outgoing ${this.#session.me.id} ${this.#address} `;
  }

  /** @param {string} name Of its record. @param {Outgoing} message @param {Attaching[]} files */
  async #queue(name, message, files = []) {
    const { messageKey, version, discard } = message;
    try {
      const results = await Promise.allSettled(files.map(({ stored }) => stored));
      for (const [at, result] of results.entries()) {
        if (result.status === "fulfilled")
          message.content = withFile(message.content, files[at].slot, result.value);
      }
      const failed = results.find((result) => result.status === "rejected");
      if (failed) throw failed.reason;
      if (excessOf(message.content)) throw new Error(excessOf(message.content));
      remember(name, { ...message, isWhole: true });
      const carries = { draft_version: version || undefined, discard };
      await this.#session.sending.add(this.#address, message.content, messageKey, carries);
    } catch (error) {
      this.edit(joined(message.content, this.state.content));
      throw error;
    } finally {
      remember(name, null);
      this.outgoing.delete(message);
      this.#session.changed();
    }
  }

  /** A page may have closed between Send and the outbox. Adding twice is safe. @param {any} stored */
  async #finishInterruptedSends(stored) {
    const records = namesAfter(this.#outgoingPrefix)
      .sort()
      .map((id) => [this.#outgoingPrefix + id, recall(this.#outgoingPrefix + id)]);
    // Format 1 left the words in the composer, with a copy as `sending`.
    const wasQueued = await (stored?.sending && this.#session.sending.has(stored.messageKey));
    if (wasQueued) this.#change((state) => rules.sentInFormat1(state, stored.sending));
    for (const [name, message] of records) {
      if (message.isWhole) await this.#queue(name, message);
      else if (remember(name, null)) this.takeBack(message.content);
    }
  }

  /** @template T @param {() => Promise<T>} work */
  #inTurn(work) {
    const done = this.#outboxWork.then(work, work);
    this.#outboxWork = done;
    return done;
  }

  /** @param {(state: DraftState) => DraftState} rule */
  #byHand(rule) {
    this.#change((state) => ({ ...rule(state), lastEdit: { tab: TAB, at: Date.now() } }));
    this.#syncIn(QUIET_MS);
  }

  /** @param {(state: DraftState) => DraftState} rule */
  #change(rule) {
    this.reread();
    const before = this.state;
    this.state = rule(before);
    if (this.state === before) return;
    this.isStored = remember(this.#name, this.state);
    this.#session.changed();
  }

  /** @param {number} milliseconds */
  #syncIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.sync(), milliseconds);
  }
}

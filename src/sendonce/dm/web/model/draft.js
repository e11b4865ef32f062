/** @import { Choice, Content, DraftState, Message, SavedDraft, Session } from "../types.js" */
import { newKey } from "/sendonce/index.js";
import { ApiError } from "./api.js";
import { grewFrom, isEmpty } from "./content.js";
import * as rules from "./draft-rules.js";
import { recall, remember } from "./storage.js";

const QUIET_MS = 1500;
const RETRY_MS = 10_000;
// A send's message and its removal of a draft are heard of together.
const OVERTAKEN_MS = 10_000;
const TAB = newKey();

/** @typedef {{version: number, draft?: SavedDraft | null, wasOvertaken: boolean}} News */

/** @param {string} owner */
export const draftPrefix = (owner) => `draft ${owner} `;

/** One conversation's draft: stored at each edit, and kept in step with the service's. */
export class Draft {
  /** False while the browser refuses to store it. */
  isStored = true;
  isTouched = false;
  #session;
  #address;
  #name;
  #path;
  #timer = 0;
  #lastSend = { at: 0, isFromHere: false };
  /** The text shown here, if another tab or device has sent it. @type {string | null} */
  #sentWords = null;
  /** @type {News | null} */
  #heard = null;
  /** Requests go one at a time. @type {Promise<unknown>} */
  #turn;

  /** @param {Session} session @param {string} address */
  constructor(session, address) {
    this.#session = session;
    this.#address = address;
    this.#name = draftPrefix(session.me.id) + address;
    this.#path = `/conversations/${address}`;
    /** @type {DraftState} */
    this.state = recall(this.#name) ?? rules.blank();
    this.#turn = this.#finishInterruptedSend();
  }

  /** Another tab may have changed it. */
  reread() {
    if (this.isStored) this.state = recall(this.#name) ?? rules.blank();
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

  /** The words leave the composer only once the outbox has them. */
  async send() {
    const { content, messageKey, version } = this.state;
    this.#byHand((state) => ({ ...state, sending: content }));
    await this.#session.sending.add(this.#address, content, messageKey, version);
    this.#change((state) => rules.queued(state, content));
  }

  /** @param {number | null | undefined} version The service's. @param {SavedDraft | null} [draft] */
  hear(version, draft) {
    // Only an event shows that a removal came just after a message from elsewhere.
    const { at, isFromHere } = this.#lastSend;
    const wasOvertaken =
      (draft === null || isFromHere) &&
      Date.now() - at < OVERTAKEN_MS &&
      this.#sentWords !== this.state.content.message_content;
    this.#heard = { version: version ?? 0, draft, wasOvertaken };
    this.sync();
  }

  /** One of this account's messages has arrived. @param {Message} message @param {boolean} isFromHere */
  notice(message, isFromHere) {
    const { content, messageKey } = this.state;
    const isTheseWords = isFromHere ? message.key === messageKey : grewFrom(message, content);
    if (isTheseWords) this.#sentWords = content.message_content;
    this.#lastSend = { at: Date.now(), isFromHere };
  }

  sync() {
    this.#turn = this.#turn
      .then(() => this.#exchange())
      .catch((error) => {
        if (!(error instanceof ApiError)) reportError(error);
        else if (error.isPassing) this.#syncIn(RETRY_MS);
      });
  }

  async #exchange() {
    for (;;) {
      this.reread();
      const { lastEdit, save, isDirty } = this.state;
      const quietFor = Math.abs(Date.now() - (lastEdit?.at ?? 0));
      // The tab that is being typed in goes first, so that no other writes over its keystrokes.
      const wait = QUIET_MS * (lastEdit?.tab === TAB ? 1 : 2) - quietFor;
      if (wait > 0 && (isDirty || lastEdit?.tab !== TAB)) return this.#syncIn(wait);
      if (save) await this.#save(save);
      else if (this.#heard) await this.#catchUp(this.#heard);
      else if (isDirty && navigator.onLine) this.#change(rules.saving);
      else return;
    }
  }

  /** @param {import("../types.js").Save} save */
  async #save(save) {
    const { api } = this.#session;
    const headers = { "If-Match": save.basedOn, "Idempotency-Key": save.key };
    const body = { ...save.content, message_key: save.messageKey };
    const path = `${this.#path}/draft`;
    try {
      let version = 0;
      if (!isEmpty(body)) ({ version } = await api("PUT", path, body, headers));
      else if (save.basedOn) await api("DELETE", path, undefined, headers);
      this.#change((state) => rules.saved(state, save, version));
    } catch (error) {
      if (!(error instanceof ApiError) || error.isPassing) throw error;
      const { code, draft } = error.problem;
      this.reread();
      if (!rules.isAwaited(this.state, save)) return;
      this.#change((state) => ({ ...state, save: null }));
      if (draft === undefined) throw error;
      if (code === "draft_sent" && save.messageKey === this.state.messageKey) {
        this.#change((state) => rules.queued(state, state.sending ?? save.content));
      }
      this.#meet(draft);
    }
  }

  /** @param {News} heard */
  async #catchUp(heard) {
    const { api } = this.#session;
    const held = this.state.elsewhere?.version ?? this.state.version;
    let { version, draft } = heard;
    // News of a removal may be older than our last save. Ask before emptying a composer.
    if (!version && held && !isEmpty(this.state.content)) {
      version = (await api("GET", this.#path)).draft_version ?? 0;
    }
    if (version > held) {
      draft ??= await api("GET", `${this.#path}/draft`).catch((error) => {
        if (error.status !== 404) throw error;
      });
    }
    if (version > held || (held && !version)) this.#meet(draft ?? null, heard.wasOvertaken);
    if (this.#heard === heard) this.#heard = null;
  }

  /** @param {SavedDraft | null} draft */
  #meet(draft, wasOvertaken = false) {
    this.#change((state) => rules.met(state, draft, { isTouched: this.isTouched, wasOvertaken }));
  }

  async #finishInterruptedSend() {
    const { sending, messageKey } = this.state;
    if (sending && (await this.#session.sending.has(messageKey))) {
      this.#change((state) => rules.queued(state, sending));
    }
  }

  /** @param {(state: DraftState) => DraftState} rule */
  #byHand(rule) {
    this.isTouched = true;
    this.#sentWords = null;
    this.#change((state) => ({ ...rule(state), lastEdit: { tab: TAB, at: Date.now() } }));
    this.#syncIn(QUIET_MS);
  }

  /** @param {(state: DraftState) => DraftState} rule */
  #change(rule) {
    this.reread();
    this.state = rule(this.state);
    this.isStored = remember(this.#name, rules.isBlank(this.state) ? null : this.state);
    this.#session.changed();
  }

  /** @param {number} milliseconds */
  #syncIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.sync(), milliseconds);
  }
}

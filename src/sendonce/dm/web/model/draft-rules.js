// What becomes of a draft at each turn. No I/O. The fields are explained in types.d.ts.
/** @import { Choice, Content, DraftState, Save, SavedDraft } from "../types.js" */
import { newKey } from "/sendonce/index.js";
import { contentOf, EMPTY, grewFrom, isEmpty, isSame, joined } from "./content.js";

/** @returns {DraftState} */
export const blank = () => ({
  content: EMPTY,
  messageKey: newKey(),
  version: 0,
  isDirty: false,
  wasTypedHere: false,
  lastEdit: null,
  save: null,
  sending: null,
  stray: null,
  elsewhere: null,
  displaced: [],
});

/** @param {DraftState} state */
export const offers = ({ displaced, elsewhere }) =>
  elsewhere ? adding(displaced, elsewhere.content) : displaced;

/** @param {DraftState} state */
export const isBlank = (state) =>
  isSame(state.content, EMPTY) &&
  !(state.version || state.save || state.stray || offers(state).length);

/** @param {Content[]} list @param {Content} content */
const without = (list, content) => list.filter((each) => !isSame(each, content));

/** @param {Content[]} list @param {Content} content */
const adding = (list, content) => (isEmpty(content) ? list : [...without(list, content), content]);

/** @param {DraftState} state @param {Partial<Content>} changes @returns {DraftState} */
export const edited = (state, changes) => ({
  ...state,
  content: { ...state.content, ...changes },
  isDirty: true,
  wasTypedHere: true,
});

/** Start afresh, with words that the service has. @param {DraftState} state @param {Content} content @param {number} version */
const showing = ({ displaced, lastEdit }, content, version) => ({
  ...blank(),
  content,
  version,
  lastEdit,
  displaced: without(displaced, content),
});

/** @param {DraftState} state @returns {DraftState} */
export function saving(state) {
  const { content, messageKey, version, elsewhere } = state;
  const basedOn = elsewhere?.version ?? version;
  return { ...state, save: { key: newKey(), basedOn, content, messageKey } };
}

/** Not so if another tab has repeated this save and gone on from it. @param {DraftState} state @param {Save} save */
export const isAwaited = (state, save) =>
  state.save?.key === save.key || (!!state.stray && isSame(state.stray, save.content));

/** @param {DraftState} state @param {Save} save @param {number} version @returns {DraftState} */
export function saved(state, save, version) {
  if (!isAwaited(state, save)) return state;
  const isLatest = save.messageKey === state.messageKey && isSame(save.content, state.content);
  return {
    ...state,
    content: isLatest && !version ? { ...state.content, metadata: null } : state.content,
    version,
    isDirty: state.isDirty && !isLatest,
    save: null,
    stray: null,
    elsewhere: null,
    displaced: offers(state),
  };
}

/**
 * The service has another version than ours, or none.
 * @param {DraftState} state @param {SavedDraft | null} draft
 * @param {{isTouched: boolean, wasOvertaken: boolean}} composer Whether it was typed in since it
 *   opened, and whether a message that was not these words has just gone.
 * @returns {DraftState}
 */
export function met(state, draft, { isTouched, wasOvertaken }) {
  const version = draft?.version ?? 0;
  const caughtUp = { ...state, version, elsewhere: null, stray: null };
  const hasOwnWords = state.wasTypedHere && !isEmpty(state.content);
  if (!draft) {
    const stays = state.isDirty || (hasOwnWords && (state.elsewhere || wasOvertaken));
    return stays ? { ...caughtUp, isDirty: true } : showing(state, EMPTY, 0);
  }
  const content = contentOf(draft);
  if (state.stray && isSame(content, state.stray)) return caughtUp;
  if (isSame(content, state.content)) return { ...caughtUp, isDirty: false };
  if (!hasOwnWords || (!state.isDirty && grewFrom(content, state.content))) {
    return showing(state, content, version);
  }
  if (state.isDirty || isTouched) return { ...state, elsewhere: { version, content } };
  return showing({ ...state, displaced: adding(state.displaced, state.content) }, content, version);
}

/** `content` is in the outbox. What was typed meanwhile stays. @param {DraftState} state @param {Content} content @returns {DraftState} */
export function queued(state, content) {
  const { elsewhere, save } = state;
  const [typed, sent] = [state.content.message_content, content.message_content];
  const next = {
    ...showing(state, EMPTY, state.version),
    stray: save?.content ?? state.stray,
    // A save under way may write over the other draft, and leave ours the only copy.
    displaced: save ? offers(state) : state.displaced,
  };
  if (typed === sent)
    return elsewhere && !save ? showing(state, elsewhere.content, elsewhere.version) : next;
  const rest = typed.startsWith(sent)
    ? { message_content: typed.slice(sent.length) }
    : state.content;
  return edited({ ...next, elsewhere }, rest);
}

/** A cancelled message comes back, to the composer if that is free. @param {DraftState} state @param {Content} content */
export const returned = (state, content) =>
  isEmpty(state.content)
    ? edited(state, content)
    : { ...state, displaced: adding(state.displaced, content) };

/** Restore swaps, so that it too loses nothing. @param {DraftState} state @param {Content} offer @param {Choice} choice */
export function chose(state, offer, choice) {
  const displaced = without(offers(state), offer);
  const version = state.elsewhere?.version ?? state.version;
  const next = { ...state, displaced, version, elsewhere: null };
  if (choice === "append") return edited(next, joined(state.content, offer));
  if (choice === "dismiss") return state.elsewhere ? edited(next, {}) : next;
  return edited({ ...next, displaced: adding(displaced, state.content) }, offer);
}

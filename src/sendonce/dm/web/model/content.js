/** @import { Attachment, Content } from "../types.js" */

/** @type {Content} */
export const EMPTY = {
  message_content: "",
  attachments: [],
  voice: null,
  voice_transcript: null,
  gif: null,
  metadata: null,
  reply_to_message_id: null,
};

/** The content fields alone. @param {any} source @returns {Content} */
export const contentOf = (source) =>
  /** @type {any} */ (
    Object.fromEntries(Object.entries(EMPTY).map(([name, none]) => [name, source[name] ?? none]))
  );

/** @param {Content} content @returns {Attachment[]} */
export const filesOf = ({ attachments, voice, gif }) =>
  [...attachments, voice, gif].filter((file) => !!file);

/** @param {Content} content */
const wordsOf = (content) => `${content.message_content} ${content.voice_transcript ?? ""}`.trim();

/** @param {Content} content */
export const isEmpty = (content) => !wordsOf(content) && !filesOf(content).length;

/** The service may give an object's fields in another order. @param {Content} content */
const canonical = (content) =>
  JSON.stringify(content, (_, value) => (value?.constructor === Object ? sorted(value) : value));
const sorted = (/** @type {object} */ value) =>
  Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));

/** @param {Content} a @param {Content} b */
export const isSame = (a, b) => canonical(a) === canonical(b);

/** Whether `next` is `old` carried on or corrected: it has most of its words. @param {Content} next @param {Content} old */
export function grewFrom(next, old) {
  const split = (/** @type {Content} */ content) =>
    wordsOf(content)
      .toLowerCase()
      .split(/[\s\p{P}]+/u);
  const kept = new Set(split(next));
  const words = split(old);
  return (
    wordsOf(next).includes(wordsOf(old)) ||
    words.filter((word) => kept.has(word)).length * 2 > words.length
  );
}

/** Both in one, with nothing left out. @param {Content} first @param {Content} second @returns {Content} */
export function joined(first, second) {
  const lines = (/** @type {(string | null)[]} */ ...texts) => texts.filter(Boolean).join("\n");
  const voice = first.voice ?? second.voice;
  const gif = first.gif ?? second.gif;
  const byIdentity = (/** @type {Attachment | null} */ file) => file?.sha256 ?? file?.url;
  const files = new Map([...filesOf(first), ...filesOf(second)].map((f) => [byIdentity(f), f]));
  files.delete(byIdentity(voice));
  files.delete(byIdentity(gif));
  return {
    message_content: lines(first.message_content, second.message_content),
    attachments: [...files.values()],
    voice,
    voice_transcript: lines(first.voice_transcript, second.voice_transcript) || null,
    gif,
    metadata: first.metadata ? { ...second.metadata, ...first.metadata } : second.metadata,
    reply_to_message_id: first.reply_to_message_id ?? second.reply_to_message_id,
  };
}

/** One line that stands for it. @param {Content} content */
export const gist = (content) =>
  wordsOf(content).slice(0, 200) ||
  (content.voice ? "Voice note" : content.gif ? "GIF" : (content.attachments[0]?.name ?? "File"));

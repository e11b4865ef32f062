/** @import { Attachment, Content, Session } from "../types.js" */
import { gist, isEmpty } from "../model/content.js";
import { offers } from "../model/draft-rules.js";
import { drawQuote, quoted } from "./bubble.js";
import { fileDetail, fileName, player } from "./content.js";
import { h, icon, set, show } from "./dom.js";
import { button, dialog, field, form, iconButton } from "./parts.js";
import { recorder } from "./recorder.js";

const MAX_CHARACTERS = 100_000;
const MAX_ATTACHMENTS = 20;
const UNSTORED =
  "This browser’s storage is full or blocked, so these words will not survive a reload.";

/** @param {Session} session @param {string} address @param {() => void} onSend */
export function composer(session, address, onSend) {
  const { sending } = session;
  const draft = session.draft(address);
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  /** Sends and attachments go one after another, so a second click finds the composer empty. */
  let turn = Promise.resolve();
  let problem = "";
  /** @type {string | undefined} */
  let shownText;
  draft.isTouched = false;

  /** @param {string} failure @param {() => Promise<void>} work */
  function inTurn(failure, work) {
    turn = turn.then(async () => {
      problem = "";
      await work().catch((error) => {
        problem = `${failure} ${error.message}`;
      });
      session.changed();
    });
  }

  function send() {
    if (isEmpty(draft.state.content) && !voiceNote.isRecording()) return;
    onSend();
    inTurn("Not sent. Your words are still here.", async () => {
      const recording = await voiceNote.finish();
      if (recording) draft.edit({ voice: await sending.attach(address, recording) });
      const { content } = draft.state;
      if ([...content.message_content].length > MAX_CHARACTERS) {
        throw new Error("A message can have 100,000 characters at most.");
      }
      if (!isEmpty(content)) await draft.send();
    });
  }

  /** @param {Iterable<File>} files @param {"voice" | "gif"} [slot] */
  function attach(files, slot) {
    const chosen = [...files];
    inTurn("Not attached.", async () => {
      if (!slot && draft.state.content.attachments.length + chosen.length > MAX_ATTACHMENTS) {
        throw new Error("A message can have 20 files at most.");
      }
      for (const each of chosen) {
        const file = await sending.attach(address, each);
        draft.edit(
          slot ? { [slot]: file } : { attachments: [...draft.state.content.attachments, file] },
        );
      }
      await sending.dropUnusedUploads(address);
    });
  }

  /** @param {"gif"} [slot] */
  function pickFiles(slot) {
    const input = h("input", { type: "file", multiple: !slot, accept: slot && "image/gif" });
    input.onchange = () => attach(/** @type {any} */ (input.files), slot);
    input.click();
  }

  function pickGif() {
    const link = field("Link to a GIF", {
      name: "url",
      type: "url",
      pattern: "https://.+",
      placeholder: "https://",
    });
    const fromLink = form([link], "Add GIF", ({ url }) => {
      draft.edit({ gif: { url } });
      box.close();
    });
    const fromFile = button("Choose a file instead", () => {
      box.close();
      pickFiles("gif");
    });
    const box = dialog("Add a GIF", fromLink, fromFile);
  }

  const text = h("textarea", {
    rows: 1,
    dir: "auto",
    placeholder: "Message",
    "aria-label": "Message",
  });
  text.oninput = () => draft.edit({ message_content: text.value });
  text.onkeydown = (event) => {
    // Safari ends a composition before the Enter that confirms it, which then has only this code.
    if (event.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape" && draft.state.content.reply_to_message_id)
      draft.edit({ reply_to_message_id: null });
    if (event.key !== "Enter" || event.shiftKey || !(hasKeyboard || event.ctrlKey || event.metaKey))
      return;
    event.preventDefault();
    send();
  };
  text.onpaste = ({ clipboardData }) => {
    if (clipboardData?.files.length && !clipboardData.getData("text"))
      attach(/** @type {any} */ (clipboardData.files));
  };

  const transcript = h("input", { dir: "auto", maxlength: 20_000 });
  transcript.oninput = () => draft.edit({ voice_transcript: transcript.value || null });
  const transcriptField = field("Transcript, for those who can’t listen", transcript);
  const voiceNote = recorder((file) => attach([file], "voice"));
  const tray = h(
    "div.actions",
    { hidden: true, onclick: () => openTray(false) },
    button([icon("file"), "File"], pickFiles),
    button([icon("image"), "GIF"], pickGif),
    button([icon("voice"), "Voice note"], () => {
      if (draft.state.content.voice) throw new Error("Send or remove this voice note first.");
      return voiceNote.start();
    }),
  );
  const more = iconButton("plus", "Attach", () => openTray(!!tray.hidden));
  /** @param {boolean} isOpen */
  function openTray(isOpen) {
    tray.hidden = !isOpen;
    set(more, "aria-expanded", `${isOpen}`);
  }
  openTray(false);
  const sendButton = iconButton("send", "Send", send);
  // Focus stays in the field, and so a phone's keyboard stays up.
  sendButton.onmousedown = (event) => event.preventDefault();
  const [offered, chips, alert] = [
    h("div.stack"),
    h("div.chips"),
    h("p.problem", { role: "alert" }),
  ];

  /** @param {any} parts @param {string} name @param {Partial<Content>} without */
  const chip = (parts, name, without) =>
    h(
      "div.chip",
      parts,
      iconButton("close", `Remove ${name}`, () => {
        draft.edit(without);
        text.focus();
        return sending.dropUnusedUploads(address);
      }),
    );

  /** @param {Attachment} file @param {string} name @param {Partial<Content>} without */
  const fileChip = (file, name, without) =>
    chip(h("span.lines", h("bdi.name", name), h("bdi.hint", fileDetail(file))), name, without);

  /** @param {Content} offer */
  function drawOffer(offer) {
    /** @param {string} label @param {import("../types.js").Choice} choice */
    const option = (label, choice) =>
      button(label, () => {
        draft.choose(offer, choice);
        text.focus();
      });
    return h(
      "div.offer",
      { role: "group", "aria-label": "Another draft" },
      h("b", "Another draft of yours"),
      h("p.text", { dir: "auto", tabindex: 0 }, offer.message_content || gist(offer)),
      h(
        "div.actions",
        option("Restore", "restore"),
        option("Append", "append"),
        option("Dismiss", "dismiss"),
      ),
    );
  }

  function update() {
    const { content } = draft.state;
    const { message_content, attachments, voice, voice_transcript, gif, reply_to_message_id } =
      content;
    const quote = reply_to_message_id && quoted(session, address, reply_to_message_id);
    if (shownText !== message_content) {
      shownText = message_content;
      if (text.value !== shownText) text.value = shownText;
      text.style.height = "";
      if (shownText) text.style.height = `${text.scrollHeight}px`;
    }
    if (transcript.value !== (voice_transcript ?? "")) transcript.value = voice_transcript ?? "";
    transcriptField.hidden = !voice && !voice_transcript;
    sendButton.classList.toggle("primary", !isEmpty(content));
    show(offered, offers(draft.state), () => offers(draft.state).map(drawOffer));
    show(chips, [quote, attachments, voice, gif], () => [
      quote && chip(drawQuote(quote), "reply", { reply_to_message_id: null }),
      attachments.map((file) =>
        fileChip(file, fileName(file), {
          attachments: attachments.filter((each) => each !== file),
        }),
      ),
      gif && fileChip(gif, "GIF", { gif: null }),
      voice &&
        chip(player(voice, voice.url ?? sending.urlOf(voice)), "voice note", {
          voice: null,
          voice_transcript: null,
        }),
    ]);
    const words = problem || (!draft.isStored && !isEmpty(content) && UNSTORED);
    show(alert, words, () => words);
  }

  return {
    element: h(
      "div.composer",
      h("div.extras", offered, chips, transcriptField, voiceNote.element, alert, tray),
      h("div.write", more, text, sendButton),
    ),
    update,
    focus: () => text.focus(),
    dropTarget: {
      /** @param {DragEvent} event */
      ondragover: (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
      /** @param {DragEvent} event */
      ondrop(event) {
        if (!event.dataTransfer?.files.length) return;
        event.preventDefault();
        attach(/** @type {any} */ (event.dataTransfer.files));
      },
    },
    close() {
      draft.isTouched = false;
      voiceNote.keep();
    },
  };
}

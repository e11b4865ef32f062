/** @import { Attachment, Choice, Content, Session, Slot } from "../types.js" */
import { excessOf, gist, isEmpty, MAX_ATTACHMENTS, withFile } from "../model/content.js";
import { offers } from "../model/draft-rules.js";
import { drawQuote, quoted } from "./bubble.js";
import { fileDetail, fileName, player } from "./content.js";
import { h, icon, ignoreTapsBriefly, set, show } from "./dom.js";
import { button, dialog, field, form, iconButton } from "./parts.js";
import { recorder } from "./recorder.js";

const UNSTORED =
  "This browser’s storage is full or blocked, so these words will not survive a reload.";

const ONLY_HERE = "Until then, this draft stays on this device.";

/** Why the draft cannot be sent as it stands, or "". @param {import("../types.js").Draft} draft */
function obstacleIn({ state, missingFiles: [missing] }) {
  if (excessOf(state.content)) return `${excessOf(state.content)} Shorten it. ${ONLY_HERE}`;
  if (!missing) return "";
  return `“${fileName(missing)}” has not finished uploading from your other device. Wait for it, or remove it.`;
}

/** @param {Session} session @param {string} address @param {() => void} onSend */
export function composer(session, address, onSend) {
  const { sending } = session;
  const draft = session.draft(address);
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  /** What went wrong since the last action. @type {string[]} */
  let problems = [];
  /** What was taken out since the last send. @type {{name: string, restore: () => unknown}[]} */
  let removed = [];
  /** @type {string | undefined} */
  let shownText;

  /** @param {string} words */
  function complain(words) {
    problems.push(words);
    session.changed();
  }

  function send() {
    voiceNote.keep();
    if (isEmpty(draft.state.content) && !draft.attaching.size) return;
    problems = [];
    if (obstacleIn(draft)) return complain("Not sent.");
    removed = [];
    onSend();
    draft
      .send()
      .catch((error) => complain(`Not sent. Your words are still here. ${error.message}`));
    update(); // Now, so that the next keystroke lands in an empty field.
  }

  /** Each file succeeds or fails by itself. @param {Iterable<File | Promise<File>>} files @param {Slot} slot */
  function attach(files, slot = "attachments") {
    problems = [];
    for (const file of files) {
      const name = file instanceof File ? `“${file.name}”` : "The voice note";
      const refuse = (/** @type {string} */ why) => complain(`${name} was not attached. ${why}`);
      const count = draft.state.content.attachments.length + draft.attaching.size;
      if (slot === "attachments" && count >= MAX_ATTACHMENTS)
        refuse("A message can have 20 files at most.");
      else draft.attach(file, slot).catch((error) => refuse(error.message));
    }
  }

  /** @param {string} name @param {() => unknown} restore */
  function offerUndo(name, restore) {
    removed.push({ name, restore });
    ignoreTapsBriefly(extras);
    text.focus();
    session.changed();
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
      draft.edit(withFile(draft.state.content, "gif", { url }));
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
  text.oninput = () => {
    problems = [];
    shownText = undefined;
    draft.edit({ message_content: text.value });
  };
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
  const voiceNote = recorder(
    (file) => attach([file], "voice"),
    (file) => offerUndo("the recording", () => attach([file], "voice")),
  );
  const tray = h(
    "div.actions",
    { hidden: true, onclick: () => openTray(false) },
    button([icon("file"), "File"], () => pickFiles()),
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
  const [offered, chips, undo] = [h("div.stack"), h("div.chips"), h("div.stack")];
  const alert = h("p.problem", { role: "alert" });
  const extras = h("div.extras", [
    offered,
    chips,
    undo,
    transcriptField,
    voiceNote.element,
    alert,
    tray,
  ]);

  /** @param {any} parts @param {string} name @param {() => unknown} remove */
  const chip = (parts, name, remove) =>
    h("div.chip", parts, iconButton("close", `Remove ${name}`, remove));

  /** Its bytes are kept for Undo, since its upload is dropped. @param {Attachment} file @param {Slot} slot @param {string} name */
  function removeFile(file, slot, name) {
    const { attachments, voice_transcript } = draft.state.content;
    const blob = sending.blobOf(file);
    const others = attachments.filter((each) => JSON.stringify(each) !== JSON.stringify(file));
    draft.edit({ [slot]: slot === "attachments" ? others : null });
    if (slot === "voice") draft.edit({ voice_transcript: null });
    offerUndo(name, () => {
      if (slot === "voice") draft.edit({ voice_transcript: transcript.value || voice_transcript });
      if (!blob) return draft.edit(withFile(draft.state.content, slot, file));
      const again = new File([blob], file.name ?? name, { type: file.type });
      attach([Object.assign(again, { duration_ms: file.duration_ms })], slot);
    });
    return sending.dropUnusedUploads(address);
  }

  /** @param {Attachment} file @param {Slot} slot @param {string} name @param {any} [parts] */
  const fileChip = (file, slot, name, parts) =>
    chip(parts ?? h("span.lines", h("bdi.name", name), h("bdi.hint", fileDetail(file))), name, () =>
      removeFile(file, slot, name),
    );

  /** @param {string} name */
  const drawUndo = (name) =>
    h(
      "div.actions",
      h("span.lines", h("span.hint", "Removed ", h("bdi", name))),
      button("Undo", () => {
        removed.pop()?.restore();
        ignoreTapsBriefly(extras);
        text.focus();
        session.changed();
      }),
    );

  /** @param {Content} offer */
  function drawOffer(offer) {
    /** @param {string} label @param {Choice} choice */
    const option = (label, choice) =>
      button(label, () => {
        draft.choose(offer, choice);
        if (choice === "dismiss") offerUndo("another draft", () => draft.putAside(offer));
        ignoreTapsBriefly(extras);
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
    const dropReply = () => {
      draft.edit({ reply_to_message_id: null });
      ignoreTapsBriefly(extras);
      text.focus();
    };
    const isAttaching = draft.attaching.size > 0 || [...draft.outgoing].some((m) => !m.isWhole);
    show(chips, [quote, attachments, voice, gif, isAttaching], () => [
      quote && chip(drawQuote(quote), "reply", dropReply),
      attachments.map((file) => fileChip(file, "attachments", fileName(file))),
      gif && fileChip(gif, "gif", "GIF"),
      voice &&
        fileChip(voice, "voice", "voice note", player(voice, voice.url ?? sending.urlOf(voice))),
      isAttaching && h("p.hint", "Attaching…"),
    ]);
    const lastRemoved = removed.at(-1)?.name;
    show(undo, lastRemoved, () => lastRemoved && drawUndo(lastRemoved));
    const standing = isEmpty(content)
      ? []
      : [
          obstacleIn(draft),
          draft.refusal && `This draft is on this device only. ${draft.refusal}`,
          !draft.isStored && UNSTORED,
        ];
    const words = [...problems, ...standing].filter(Boolean).join(" ");
    show(alert, words, () => words);
  }

  return {
    element: h("div.composer", extras, h("div.write", more, text, sendButton)),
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
    close: voiceNote.keep,
  };
}

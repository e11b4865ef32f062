import { duration } from "./content.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

// Speech is clear at this rate, and a minute of it is 180 KB.
const BITS_PER_SECOND = 24_000;

/** @typedef {File & {duration_ms?: number}} Recording */

/** Records a voice note. @param {(file: Recording) => void} onKept */
export function recorder(onKept) {
  /** @type {(() => Promise<Recording>) | null} */
  let stop = null;
  const time = h("span.name", { role: "timer" });
  const done = button("Done", keep, ".primary");
  const element = h(
    "div.actions.recording",
    { hidden: true },
    time,
    button("Delete", finish),
    done,
  );

  async function start() {
    if (!isSecureContext) throw new Error("Voice notes need this site to use https.");
    const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(() => {
      throw new Error("No microphone is available. Check that this site may use it.");
    });
    const release = () => {
      for (const track of stream.getTracks()) track.stop();
    };
    if (stop || !element.isConnected) return release();
    const media = new MediaRecorder(stream, { audioBitsPerSecond: BITS_PER_SECOND });
    /** @type {Promise<Blob>} */
    const recorded = new Promise((resolve) => {
      media.ondataavailable = ({ data }) => resolve(data);
    });
    const startedAt = Date.now();
    const tick = () => {
      time.textContent = `Recording ${duration(Date.now() - startedAt)}`;
    };
    const timer = setInterval(tick, 1000);
    stop = async () => {
      clearInterval(timer);
      media.stop();
      release();
      const blob = await recorded;
      const file = new File([blob], "Voice note", { type: blob.type.split(";")[0] });
      return Object.assign(file, { duration_ms: Math.max(0, Date.now() - startedAt) });
    };
    media.start();
    tick();
    element.hidden = false;
    done.focus();
  }

  /** Gives the recording, if one was running. */
  async function finish() {
    const file = stop?.();
    stop = null;
    element.hidden = true;
    return file;
  }

  async function keep() {
    const file = await finish();
    if (file) onKept(file);
  }

  return { element, start, finish, keep, isRecording: () => !!stop };
}

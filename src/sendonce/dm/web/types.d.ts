// The shapes that the modules share. Only editors and tsc read this file; no browser fetches it.
// Fields in snake_case are the service's, as in docs/dm-api.md.

export type { ItemView as Item } from "/sendonce/types.js";
export type { Draft } from "./model/draft.js";
export type { Session } from "./model/session.js";

export interface Account {
  id: string;
  kind: "person" | "agent";
  name: string;
}

export interface Attachment {
  sha256?: string;
  url?: string;
  name?: string;
  type?: string;
  size?: number;
  duration_ms?: number;
}

export interface Content {
  message_content: string;
  attachments: Attachment[];
  voice: Attachment | null;
  voice_transcript: string | null;
  gif: Attachment | null;
  metadata: object | null;
  reply_to_message_id: string | null;
}

export interface Message extends Content {
  id: string;
  address: string;
  seq: number;
  sender: string;
  created_at: string;
  written_at: string | null;
  emergency: boolean;
  state: "sent" | "delivered" | "read";
  key: string | null;
}

export interface Summary {
  address: string;
  kind: "direct" | "group";
  name: string;
  participants: Account[];
  last_message: Message | null;
  unread_count: number;
  draft_version: number | null;
  delivered_seq: number;
  read_seq: number;
}

/** A draft as the service holds it. */
export interface SavedDraft extends Content {
  address: string;
  version: number;
  updated_at: string;
}

/** One request to save or delete a draft. It is repeated as it stands until it is answered. */
export interface Save {
  key: string;
  basedOn: number;
  content: Content;
  messageKey: string;
}

/** A draft as this browser holds it, shared by its tabs. */
export interface DraftState {
  content: Content;
  /** The key that these words will be sent under. */
  messageKey: string;
  /** The service's version that these words come from or were saved as; 0 for none. */
  version: number;
  /** The service has yet to hear of the latest edit. */
  isDirty: boolean;
  wasTypedHere: boolean;
  lastEdit: { tab: string; at: number } | null;
  save: Save | null;
  /** What was being put in the outbox, in case the page dies before the composer clears. */
  sending: Content | null;
  /** Words that were sent while their save was unanswered, so the service may still show them. */
  stray: Content | null;
  /** The service's draft, where another device wrote other words than the ones shown here. */
  elsewhere: { version: number; content: Content } | null;
  /** Words that are nowhere else any more, kept until the person chooses. */
  displaced: Content[];
}

export type Choice = "restore" | "append" | "dismiss";

/** One bubble: a message that the service has, or an item that is still in an outbox. */
export interface Entry {
  /** The same before and after it is sent. */
  id: string;
  content: Content;
  sender: string;
  /** When it arrived or, until then, when it was written. */
  time: Date;
  isEmergency: boolean;
  state: "waiting" | "held" | "failed" | Message["state"];
  /** Why it waits or failed. */
  note?: string;
  canCancel?: boolean;
  message?: Message;
}

/** The copy of an emergency message that was handed to SMS. */
export interface HandOff {
  key: string;
  address: string;
  text: string;
  writtenAt: string;
  /** What became of the message that was queued for the internet, as far as is known. */
  fate?: "stopped" | "arrived" | "asking" | "unknown";
}

export interface View {
  element: HTMLElement;
  /** Called after any change in the session. */
  update?(): void;
  close?(): void;
}

type TagOf<Spec> = Spec extends `${infer Tag}.${string}` ? Tag : Spec;

/** The element that a spec such as "p.note" makes. */
export type ElementOf<Spec> =
  TagOf<Spec> extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[TagOf<Spec>]
    : HTMLElement;

import { openEmergency, openOutbox } from "/queues.js";
import { drainOnSync } from "/sendonce/index.js";

drainOnSync((name) => (name === "emergency" ? openEmergency().outbox : openOutbox({ name })));

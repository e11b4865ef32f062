import { drainOnSync } from "/sendonce/index.js";
import { openQueue } from "./queue.js";

drainOnSync(openQueue);

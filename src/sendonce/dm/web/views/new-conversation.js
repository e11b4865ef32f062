/** @import { Account, Session } from "../types.js" */
import { newKey } from "/sendonce/index.js";
import { h } from "./dom.js";
import { card, field, form, loaded, page, person, VERBATIM } from "./parts.js";
import { invitationCard } from "./settings.js";

/** A search among the accounts. @param {Session} session @param {string} label @param {(account: Account) => any} drawRow */
function finder(session, label, drawRow) {
  const search = h("input", { type: "search", placeholder: "Name or username", ...VERBATIM });
  const results = loaded(async () => {
    const query = search.value.trim().toLowerCase();
    /** @type {Account[]} */
    const accounts = await session.api("GET", `/accounts?q=${encodeURIComponent(query)}`).then(
      (list) => list.items,
      () =>
        knownAccounts(session).filter(({ id, name }) =>
          `${id} ${name}`.toLowerCase().includes(query),
        ),
    );
    const others = accounts.filter(({ id }) => id !== session.me.id);
    if (others.length) return h("div.people", others.map(drawRow));
    return h(
      "p.hint",
      navigator.onLine
        ? "No one found."
        : "You are offline, so only people you have talked to are shown.",
    );
  });
  let timer = 0;
  search.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(results.reload, 200);
  };
  return [field(label, search), results.element];
}

/** @param {Session} session */
function knownAccounts(session) {
  const all = [...session.conversations.values()].flatMap(({ summary }) => summary.participants);
  return [...new Map(all.map((account) => [account.id, account])).values()];
}

/** @param {Session} session */
function groupForm(session) {
  /** @type {Set<string>} */
  const members = new Set();
  const key = newKey();
  /** @param {Account} account */
  const drawChoice = (account) => {
    const box = h("input", { type: "checkbox", checked: members.has(account.id) });
    box.onchange = () => members[box.checked ? "add" : "delete"](account.id);
    return h("label.row", person(account), box);
  };
  const fields = [
    field("Group name", { name: "name", dir: "auto" }),
    finder(session, "Members", drawChoice),
  ];
  return form(fields, "Create group", async ({ name }) => {
    if (!members.size) throw new Error("Choose at least one member.");
    // The ending keeps two groups of one name apart.
    const words = name
      .normalize("NFKD")
      .toLowerCase()
      .match(/[a-z\d]+/g) ?? ["group"];
    const slug = `${words.join("-").slice(0, 30)}-${key.slice(-4)}`;
    const group = { slug, name: name.trim(), members: [...members] };
    const summary = await session.api("POST", "/groups", group, { "Idempotency-Key": key });
    session.conversation(summary.address).learn(summary);
    location.hash = `#/${summary.address}`;
  });
}

/** @param {Session} session */
export function newConversationScreen(session) {
  /** @param {Account} account */
  const drawLink = (account) => h("a.row", { href: `#/${account.id}` }, person(account));
  const group = h("details.card", h("summary", "New group"));
  group.addEventListener("toggle", () => group.append(groupForm(session)), { once: true });
  return {
    element: page(
      "New conversation",
      card("Write to someone", finder(session, "Search", drawLink)),
      group,
      invitationCard(session),
    ),
  };
}

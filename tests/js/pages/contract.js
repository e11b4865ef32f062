// What every store promises. Each check gets a function that opens the same store anew.
import { Outbox, Policy } from "/sendonce/index.js";

function same(actual, expected) {
  const [a, b] = [actual, expected].map((each) => JSON.stringify(each));
  if (a !== b) throw new Error(`Expected ${b}, got ${a}.`);
}

const payloads = async (outbox, filter) => (await outbox.items(filter)).map((it) => it.payload);

async function fill(store, count) {
  const outbox = new Outbox(store);
  for (let n = 0; n < count; n++) await outbox.add("x", n);
  return outbox;
}

export async function keepsPayloadsExactly(open) {
  const values = ["42", "null", null, "\0", 2 ** 63, "🚨", { a: [{}], "": false }, "x".repeat(1e5)];
  const outbox = new Outbox(open());
  for (const value of values) await outbox.add("x", value);
  same(await payloads(new Outbox(open())), values);
}

export async function undoesAnUpdateThatThrows(open) {
  const store = open();
  const outbox = await fill(store, 2);
  const failed = store.update(async (view) => {
    const first = await view.get(1);
    await view.put({ ...first, body: "7" });
    await view.put({ ...first, id: 0, key: "another-key" });
    await view.delete(2);
    same([(await view.get(1)).body, await view.get(2)], ["7", undefined]);
    throw new RangeError("mine");
  });
  same(await failed.catch((error) => error.message), "mine");
  same(await payloads(outbox), [0, 1]);
  same(await payloads(new Outbox(open())), [0, 1]);
}

export async function letsNoUpdateSlipIntoAnother(open) {
  const store = open();
  const outbox = await fill(store, 1);
  const increase = async (view) => {
    const item = await view.get(1);
    await view.put({ ...item, body: `${Number(item.body) + 1}` });
  };
  await Promise.all(Array.from({ length: 30 }, () => store.update(increase)));
  same(await payloads(outbox), [30]);
}

export async function neverUsesAnIdTwice(open) {
  const outbox = await fill(open(), 2);
  await outbox.cancel((await outbox.items())[1].key);
  same((await new Outbox(open()).add("x", 2)).id, 3);
}

export async function scansARangeInOrder(open) {
  const store = open();
  for (const [n, now] of [10, 9, 100, 9, -1].entries()) {
    await new Outbox(store, { clock: () => now }).add("x", n);
  }
  const scan = async (...range) =>
    (await store.read((view) => view.scan(...range))).map((item) => item.id);
  same(await scan(["ready", ""], ["ready", "", []]), [5, 2, 4, 1, 3]);
  same(await scan(["ready", ""], ["ready", "", []], 2), [5, 2]);
  same(await scan(["ready", "", 9, []], ["ready", "", 10, []]), [1]);
  same(await scan(["ready", "ada"], ["ready", "ada", []]), []);
}

export async function keepsOwnersApart(open) {
  const store = open();
  const sent = [];
  const send = (attempt) => sent.push(attempt.payload) && "sent";
  const [ada, adam] = ["ada", "adam"].map((owner) => new Outbox(store, { owner, send }));
  await ada.add("x", "hers", { lane: "a", key: "shared-key" });
  await adam.add("x", "his", { lane: "a", key: "shared-key" });
  await adam.flush();
  same([sent, await payloads(ada), await payloads(new Outbox(store))], [["his"], ["hers"], []]);
}

export async function holdsALaneAcrossRestarts(open) {
  const sent = [];
  const before = new Outbox(open(), { send: () => "refused" });
  const { key } = await before.add("x", 1, { lane: "a" });
  await before.add("x", 2, { lane: "a" });
  await before.flush();
  const outbox = new Outbox(open(), { send: (attempt) => sent.push(attempt.payload) && "sent" });
  await outbox.add("x", 3, { lane: "b" });
  await outbox.flush();
  same((await outbox.items({ lane: "a", status: "waiting" }))[0].waitsBehind, key);
  await outbox.retry(key);
  await outbox.flush();
  same(sent, [3, 1, 2]);
}

export async function forgetsSentItemsAndNoOthers(open) {
  let now = 1000;
  const send = ({ payload }) => (payload ? "refused" : "sent");
  const policy = new Policy({ keepSent: 60 });
  const outbox = new Outbox(open(), { send, policy, clock: () => now });
  await Promise.all([outbox.add("x", 0), outbox.add("x", 1)]);
  await outbox.flush();
  same(await payloads(outbox), [null, 1]);
  now += 61;
  await outbox.flush();
  same(await payloads(new Outbox(open())), [1]);
}

export async function readsAsMuchWithABacklogAsWithout(open) {
  const store = open();
  let read = 0;
  const counted = (mode) => (fn) =>
    store[mode]((view) => {
      const scan = async (...range) => {
        const found = await view.scan(...range);
        read += found.length;
        return found;
      };
      return fn({ ...view, scan });
    });
  const outbox = new Outbox(
    { read: counted("read"), update: counted("update") },
    { send: () => "sent" },
  );
  const costOfEach = async (count) => {
    const items = [];
    read = 0;
    for (let n = 0; n < count; n++) items.push(await outbox.add("x", n, { lane: "a" }));
    await outbox.cancel(items[1].key);
    await outbox.flush();
    return read / count;
  };
  const few = await costOfEach(20);
  same((await costOfEach(100)) < few * 1.2, true);
}

// Runs each call's JavaScript in one lasting scope. The guest's interpreter.go describes the protocol.
"use strict";
const { AsyncLocalStorage } = require("node:async_hooks");
const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const { Socket } = require("node:net");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");
const { Script } = require("node:vm");

const workspaceRequire = createRequire("/workspace/");
const channel = new Socket({ fd: 3 });
// The inspector's REPL mode allows a top-level await, and a let or const that an earlier call declared.
const session = new Session();
session.connect();

/** @type {(status: number) => void} */
let finish = () => {};
/** @type {unknown} */
let received;
let calls = 0;
/** @type {Set<NodeJS.Timeout & {_destroyed?: boolean}>} The one-off timers that this call's code set. */
const timers = new Set();
const realSetTimeout = setTimeout;
/** @type {AsyncLocalStorage<number>} Which call the running code stems from. */
const origin = new AsyncLocalStorage();

/** @param {string} name */
async function load(name) {
  let target = name.startsWith(".") ? pathToFileURL(name).href : name;
  try {
    const found = workspaceRequire.resolve(name);
    target = found.startsWith("/") ? pathToFileURL(found).href : found;
  } catch {
    // The import below names what is missing.
  }
  return import(target);
}

const IMPORTS = /^[ \t]*import\s+(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*(?:from\s*)?(["'][^"'\n]+["']);?|(?<![\w$.])import(?=\()/gm;

/** @param {string} code */
function compiles(code) {
  try {
    return Boolean(new Script(`async () => {${code}\n}`));
  } catch {
    return false;
  }
}

/**
 * Turns import statements, which only modules may have, into awaited calls on the same lines.
 * @param {string} code
 */
function withoutImports(code) {
  /** @param {(original: string, rewritten: string, at: number) => string} choose */
  const rewrite = (choose) => code.replace(IMPORTS, (original, main, all, names, from, at) => {
    const module = `await __import(${from})`;
    const statement = [
      main ? `const ${main} = (${module}).default;` : "",
      all ? `const ${all} = ${module};` : "",
      names ? `const ${names.replace(/\s+as\s+/g, ": ")} = ${module};` : "",
    ].join("") || `void (${module});`;
    return choose(original, from ? statement + "\n".repeat(original.split("\n").length - statement.split("\n").length) : "__import", at);
  });
  // A stray @ compiles only inside a string or a comment, where the text must stay as it is.
  /** @param {number} place */
  const isText = (place) => compiles(rewrite((_, rewritten, at) => (at === place ? "@" : rewritten === "__import" ? rewritten : ";")));
  return rewrite((original, rewritten, at) => (isText(at) ? original : rewritten));
}

/**
 * @param {string} method
 * @param {object} parameters
 * @returns {Promise<any>}
 */
function post(method, parameters) {
  return new Promise((resolve, reject) => session.post(method, parameters, (error, result) => (error ? reject(error) : resolve(result))));
}

/** @param {{objectId?: string, value?: unknown, unserializableValue?: string}} remote */
async function valueOf(remote) {
  if (!remote.objectId) {
    return remote.unserializableValue ? (0, eval)(remote.unserializableValue) : remote.value;
  }
  await post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration: "function (value) { __receive(value) }", arguments: [{ objectId: remote.objectId }] });
  return received;
}

/** @param {unknown} error */
function report(error) {
  const lines = inspect(error).split("\n");
  console.error(lines.filter((line) => !/^\s+at .*(node:|\/\.glovebox\/|\(<anonymous>\))/.test(line)).join("\n"));
}

/**
 * Waits for what the code did not await, as Node does before it exits. Files, children and one-off timers end by
 * themselves. Intervals and open sockets may never, so they get two seconds.
 * @param {number} call
 * @param {string[]} before what was keeping Node alive when the call began
 */
async function settle(call, before) {
  /** @param {RegExp} kinds */
  const added = (kinds) => process.getActiveResourcesInfo().filter((kind) => kinds.test(kind)).length > before.filter((kind) => kinds.test(kind)).length;
  await new Promise(setImmediate);
  for (let deadline = Date.now() + 2000; call === calls; ) {
    for (const timer of timers) {
      if (timer._destroyed) timers.delete(timer);
    }
    if ([...timers].some((timer) => timer.hasRef()) || added(/Req/) || added(/ProcessWrap/)) {
      deadline = Date.now() + 2000;
    } else if (![/Timeout/, /Immediate/, /TCPSocketWrap/, /PipeWrap/].some(added)) {
      return;
    } else if (Date.now() > deadline) {
      if (added(/Timeout/)) console.error("[timers are still pending, and go on after this call]");
      return;
    }
    await new Promise((resolve) => realSetTimeout(resolve, 5).unref());
    await new Promise(setImmediate);
  }
}

/** @param {string} code */
async function execute(code) {
  /** @type {fs.ReadStream | undefined} */
  let stdin;
  Object.defineProperty(process, "stdin", { configurable: true, get: () => (stdin ??= fs.createReadStream("", { fd: 0, autoClose: false })) });
  const call = ++calls;
  const before = process.getActiveResourcesInfo();
  timers.clear();
  const expression = `${withoutImports(code)}\n//# sourceURL=call-${call}`;
  const { result, exceptionDetails } = await origin.run(call, () => post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "call" }));
  if (exceptionDetails) {
    throw await valueOf(exceptionDetails.exception);
  }
  const value = await valueOf(result);
  if (value !== undefined && !/^(Timeout|Immediate|Server|ChildProcess|ReadStream|Interface|ClientRequest)$/.test(value?.constructor?.name)) {
    console.log(inspect(value));
  }
  await settle(call, before);
  await post("Runtime.releaseObjectGroup", { objectGroup: "call" });
}

/** @param {string} code */
async function answer(code) {
  const status = await new Promise((resolve) => {
    finish = resolve;
    execute(code).then(() => resolve(Number(process.exitCode ?? 0)), (error) => { report(error); resolve(1); });
  });
  process.exitCode = undefined;
  channel.write(`X${status}\n`);
}

const script = { exports: {} };
Object.assign(globalThis, {
  require: Object.assign(workspaceRequire, { main: script }), module: script, exports: script.exports, __dirname: "/workspace",
  __import: load, __receive: (/** @type {unknown} */ value) => { received = value; },
  setTimeout: new Proxy(realSetTimeout, {
    apply(target, self, parameters) {
      const timer = Reflect.apply(target, self, parameters);
      if (origin.getStore() === calls) timers.add(timer);
      return timer;
    },
  }),
});
for (const stream of [process.stdout, process.stderr]) {
  /** @type {any} */ (stream)._handle?.setBlocking?.(true);
}
process.on("uncaughtException", (error) => { report(error); finish(1); });
process.on("SIGINT", () => finish(130));
let pending = "";
channel.setEncoding("utf8").on("data", (text) => {
  pending += text;
  if (pending.endsWith("\0")) {
    answer(pending.slice(1, -1));
    pending = "";
  }
});
channel.on("end", () => process.exit());
channel.write("X0\n");

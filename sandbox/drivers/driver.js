// Runs each call's JavaScript in one lasting scope. The guest's interpreter.go describes the protocol.
"use strict";
const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const { Socket } = require("node:net");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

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

/**
 * Turns import statements, which only modules may have, into awaited calls on the same line.
 * @param {string} code
 */
function withoutImports(code) {
  return code
    .replace(/^import\s+(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*(?:from\s*)?(["'][^"'\n]+["']);?/gm, (_, main, all, names, from) => {
      const module = `await __import(${from})`;
      return [
        main ? `var ${main} = (${module}).default;` : "",
        all ? `var ${all} = ${module};` : "",
        names ? `var ${names.replace(/\s+as\s+/g, ": ")} = ${module};` : "",
      ].join("") || `void (${module});`;
    })
    .replace(/(^|\bawait\s+|[=(]\s*)import\(/gm, "$1__import(");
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

/** Gives timers and I/O that the code did not await up to two seconds, and lets its output leave. */
async function settle() {
  const busy = () => process.getActiveResourcesInfo().some((kind) => /Timeout|Immediate|Req|ProcessWrap|TCPSocketWrap/.test(kind));
  await new Promise(setImmediate);
  for (let waited = 0; waited < 400 && (await new Promise((resolve) => process.nextTick(() => resolve(busy())))); waited++) {
    await new Promise((resolve) => setTimeout(resolve, 5).unref());
    await new Promise((resolve) => setImmediate(resolve));
  }
}

/** @param {string} code */
async function execute(code) {
  /** @type {fs.ReadStream | undefined} */
  let stdin;
  Object.defineProperty(process, "stdin", { configurable: true, get: () => (stdin ??= fs.createReadStream("", { fd: 0, autoClose: false })) });
  const expression = `${withoutImports(code)}\n//# sourceURL=call-${++calls}`;
  const { result, exceptionDetails } = await post("Runtime.evaluate", { expression, replMode: true, awaitPromise: true, objectGroup: "call" });
  if (exceptionDetails) {
    throw await valueOf(exceptionDetails.exception);
  }
  const value = await valueOf(result);
  if (value !== undefined && !/^(Timeout|Immediate|Server)$/.test(value?.constructor?.name)) {
    console.log(inspect(value));
  }
  await settle();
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

Object.assign(globalThis, { require: workspaceRequire, __import: load, __receive: (/** @type {unknown} */ value) => { received = value; } });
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

// An agent on the official TypeScript SDK.
// usage: node agent.mjs work|approve stdio|http|sse TARGET, where TARGET is the program or the server's URL.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [task, kind, target] = process.argv.slice(2);

/** @param {string | undefined} token @param {boolean} canAsk */
async function connect(token, canAsk) {
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  const transport =
    kind === "stdio" ? new StdioClientTransport({ command: target, args: ["serve"], env: /** @type {Record<string, string>} */ (process.env) })
    : kind === "sse" ? new SSEClientTransport(new URL(`${target}/sse`), { requestInit })
    : new StreamableHTTPClientTransport(new URL(`${target}/mcp`), { requestInit });
  const client = new Client({ name: "agent", version: "1" }, { capabilities: canAsk ? { elicitation: {} } : {} });
  await client.connect(transport);
  return { client, transport };
}

/** @param {Client} client @param {string} name @param {Record<string, unknown>} args @param {object} [more] */
async function call(client, name, args, more) {
  const result = await client.request({ method: "tools/call", params: { name, arguments: args, ...more } }, CallToolResultSchema, { timeout: 300_000 });
  return result.structuredContent ?? {};
}

async function work() {
  const { client } = await connect(process.env.TOKEN, false);
  assert((await client.listTools()).tools.some((tool) => tool.name === "run_code"));
  assert.equal((await call(client, "write_file", { path: "sales.csv", content: "item,amount\ntea,12\ncake,30\n" })).status, "ok");
  const sum = "import csv\ntotal = sum(int(row['amount']) for row in csv.DictReader(open('sales.csv')))\nprint(total)";
  assert.equal((await call(client, "run_code", { code: sum })).stdout, "42\n");
  assert.equal((await call(client, "run_code", { code: "open('result.txt', 'w').write(f'twice: {2 * total}')" })).status, "ok");
  assert.match(String((await call(client, "read_file", { path: "result.txt" })).content), /twice: 84/);
  await client.close();
}

async function approve() {
  const { client, transport } = await connect(process.env.TOKEN, true);
  const other = await connect(process.env.OTHER_TOKEN, false);
  const risky = { command: "echo risky >>runs; wc -l <runs" };
  const yes = { action: "accept", content: { allow: true } };
  /** @type {(string | number)[]} */
  const questions = [];
  /** @type {(id: string | number) => Promise<{action: "accept" | "decline"}>} */
  let answer = async () => ({ action: "accept" });
  client.setRequestHandler(ElicitRequestSchema, (question, { requestId }) => {
    assert.match(question.params.message, /echo risky/);
    questions.push(requestId);
    return answer(requestId);
  });
  assert.equal((await call(client, "run_command", risky)).stdout, "1\n");

  const forged = await call(client, "run_command", risky, { requestState: "invented", inputResponses: { approval: yes } }).catch(() => ({ status: "denied" }));
  assert.equal(forged.status, "denied");
  assert.equal(questions.length, 1);

  // While the next question is open: the earlier yes again, an invented one, and a yes from another caller.
  answer = async (id) => {
    await transport.send({ jsonrpc: "2.0", id: questions[0], result: yes });
    await transport.send({ jsonrpc: "2.0", id: "invented", result: yes });
    await other.transport.send({ jsonrpc: "2.0", id, result: yes });
    await other.client.ping();
    return { action: "decline" };
  };
  assert.equal((await call(client, "run_command", risky)).status, "denied");
  assert.equal(questions.length, 2);
  assert.equal((await call(client, "run_command", { command: "wc -l <runs" })).stdout, "1\n");

  // A client that can't ask its user is told how the operator can approve.
  assert((await call(other.client, "run_command", { command: "echo risky too" })).approval);
  await Promise.all([client.close(), other.client.close()]);
}

await (task === "work" ? work() : approve());
console.log("done");

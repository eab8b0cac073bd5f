// A call through the OpenAI Agents SDK for JavaScript. Plan and report are as in harness.py.

import net from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const PIECE_BYTES = 960; // 20 ms

const plan = await json(process.stdin);
const report = { errors: [], audio_bytes: 0, calls: [], interruptions: 0, truncated_ms: [] };

// Stay on loopback. The client is imported afterwards, so that every connection is seen.
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const { host } = given.flat()[0];
  if (host !== "127.0.0.1") {
    report.errors.push(`The client tried to reach ${host}.`);
    throw new Error(report.errors.at(-1));
  }
  return connect.apply(this, given);
};
const { RealtimeAgent, RealtimeSession, tool } = await import("@openai/agents-realtime");
const { hostedMcpTool } = await import("@openai/agents-core");
const { z } = await import("zod");

const getWeather = tool({
  name: "get_weather",
  description: "Get the current weather for a city.",
  parameters: z.object({ city: z.string() }),
  execute: async ({ city }) => {
    report.calls.push({ city });
    return { temperature_c: 23 };
  },
});

const agent = new RealtimeAgent({
  name: "Assistant",
  instructions: "You are a helpful voice assistant.",
  tools: plan.mcp ? [hostedMcpTool(plan.mcp)] : plan.tools ? [getWeather] : [],
});
const session = new RealtimeSession(agent);
session.on("error", (event) => report.errors.push(event.error?.message ?? event.error));
session.on("audio", (event) => (report.audio_bytes += event.data.byteLength));
session.on("audio_interrupted", () => (report.interruptions += 1));
session.on("tool_approval_requested", (_context, _agent, { approvalItem }) => {
  report.approved = approvalItem.name;
  session.approve(approvalItem);
});
session.on("transport_event", (event) => {
  if (event.type === "conversation.item.truncated") report.truncated_ms.push(event.audio_end_ms);
});

function history() {
  return session.history
    .filter((item) => item.type === "message" && item.status !== "in_progress")
    .map((item) => [item.role, item.content.map((part) => part.transcript ?? "").join("")]);
}

function answered(turns) {
  const roles = history().flatMap(([role, text]) => (text ? [role] : []));
  return roles.filter((role) => role === "user").length >= turns && roles.at(-1) === "assistant";
}

async function until(condition) {
  const deadline = Date.now() + 180_000;
  while (!condition()) {
    if (report.errors.length || Date.now() > deadline) throw new Error(`Gave up on ${condition}`);
    await sleep(20);
  }
}

await session.connect({ apiKey: plan.key ?? "unused", url: `ws://${plan.address}/v1/realtime` });
if (plan.mcp) await until(() => session.availableMcpTools.length);
let unsaid = Buffer.from(plan.question, "base64");
const microphone = setInterval(() => {
  const piece = new Uint8Array(PIECE_BYTES);
  piece.set(unsaid.subarray(0, PIECE_BYTES));
  unsaid = unsaid.subarray(PIECE_BYTES);
  session.sendAudio(piece.buffer);
}, 20);

try {
  if (plan.interruption) {
    await until(() => report.audio_bytes);
    await sleep(500);
    unsaid = Buffer.from(plan.interruption, "base64");
  }
  await until(() => answered(plan.interruption ? 2 : 1));
} finally {
  clearInterval(microphone);
  console.log(JSON.stringify({ ...report, history: history() }));
  session.close();
}

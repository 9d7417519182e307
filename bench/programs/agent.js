/*
 * An agent that calls an in-memory mock of the Messages API, and reports its CPU time per call.
 *
 * Usage: agent.js TRACING_VARIANT export|no-export WORKLOAD_FILE [once]
 *
 * With `once`, the agent makes one call of the workload `small` and exits. Otherwise it serves HTTP, and runs a
 * workload for each request to /WORKLOAD_NAME/CALL_COUNT.
 */
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { setUpTracing } from './tracing.js';

const [tracingVariant, exportMode, workloadPath, runMode] = process.argv.slice(2);
const isSingleCall = runMode === 'once';
const tracing = await setUpTracing(tracingVariant, exportMode === 'export');
const { Anthropic } = await import('@anthropic-ai/sdk');
const workloads = JSON.parse(readFileSync(workloadPath, 'utf8'));

const encoder = new TextEncoder();
let nextResponseChunks;

/** Like the real `fetch`, returns a byte stream in which each chunk takes one iteration of the event loop. */
async function fetchMockResponse() {
  const chunks = nextResponseChunks.values();
  const body = new ReadableStream({
    type: 'bytes',
    async pull(controller) {
      await yieldToEventLoop();
      const { done, value } = chunks.next();
      if (done) controller.close();
      else controller.enqueue(encoder.encode(value));
    },
  });
  const contentType = nextResponseChunks.length > 1 ? 'text/event-stream' : 'application/json';
  return new Response(body, { headers: { 'content-type': contentType } });
}

const client = new Anthropic({ fetch: fetchMockResponse, openTelemetry: tracingVariant === 'sdk' ? undefined : false });

async function runWorkload({ request, responses, shouldFlushEachCall }, callCount) {
  const initialCpuUsage = process.cpuUsage();
  const initialUnexportedCallCount = tracing.unexportedCallCount;
  let outputTokens = 0;
  for (let callIndex = 0; callIndex < callCount; callIndex++) {
    nextResponseChunks = responses[callIndex % responses.length];
    const result = await client.beta.messages.create(request);
    if (request.stream) {
      for await (const event of result) outputTokens += event.usage?.output_tokens ?? 0;
    } else {
      outputTokens += result.usage.output_tokens;
    }
    // Simulates calls that are seconds apart, so that each call is exported in a separate request.
    if (shouldFlushEachCall) await tracing.flush();
  }
  const isFlushedAtExit = isSingleCall && tracingVariant === 'register';
  if (!isFlushedAtExit) await tracing.flush();
  const { user, system } = process.cpuUsage(initialCpuUsage);
  return {
    cpuMicrosecondsPerCall: (user + system) / callCount,
    outputTokens,
    unexportedCallCount: tracing.unexportedCallCount - initialUnexportedCallCount,
  };
}

if (isSingleCall) {
  await runWorkload(workloads.small, 1);
} else {
  const server = createServer(async (request, response) => {
    const [, workloadName, callCount] = request.url.split('/');
    const result = await runWorkload(workloads[decodeURIComponent(workloadName)], Number(callCount));
    response.end(JSON.stringify(result));
  });
  server.listen(0, '127.0.0.1', () => console.log(`port ${server.address().port}`));
}

/* Checks the steps that are recorded for each shape of API response, streamed and not streamed. */
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { instrumentFetch } from '../../../instrumentation/index';
import {
  createAdvisorCallBlock,
  createAdvisorError,
  createAdvisorIteration,
  createAdvisorResponse,
  createAdvisorResultBlock,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
  createToolUseBlock,
  createUsage,
  formatSseEvent,
  isAdvisorResultEvent,
  toEventStream,
  toStreamEvents,
} from '../../support/messages';
import { sendJson, startMockApi, startMockServer } from '../../support/servers';
import {
  consumeStream,
  createTracedClient,
  getFinishedSpans,
  getStepAttributes,
  getStepOutline,
  REQUEST,
} from '../../support/traced';

const ADVISOR_ERROR_CODES = [
  'max_uses_exceeded',
  'prompt_too_long',
  'too_many_requests',
  'overloaded',
  'unavailable',
  'execution_time_exceeded',
  'model_not_found',
];

/** The result of `getStepOutline` for `createAdvisorResponse`. */
const ADVISOR_RESPONSE_OUTLINE = ['message 1000/100', 'advisor_message 2000/400 answered', 'message 1300/200 resumes'];

const createResponseWithResult = (advisorResult: object) =>
  createMessage(
    [createExecutorIteration(10, 1), createAdvisorIteration(20, 2), createExecutorIteration(30, 3)],
    [...createConsultationBlocks(advisorResult), createTextBlock()],
  );

const createFallbackBlock = (category: string) => ({
  type: 'fallback',
  from: { model: 'claude-fable-5' },
  to: { model: 'claude-opus-4-8' },
  trigger: { type: 'refusal', category },
});

/** Returns the iterations of a model that refuses and of the fallback model that replaces it. */
const createFallbackIterations = (refusedOutputTokens: number) => [
  { ...createExecutorIteration(50, refusedOutputTokens), model: 'claude-fable-5' },
  { ...createExecutorIteration(60, 6), type: 'fallback_message', model: 'claude-opus-4-8' },
];

const RESPONSE_SHAPES: Record<string, [response: any, expectedOutline: string[]]> = {
  'one consultation': [createAdvisorResponse(), ADVISOR_RESPONSE_OUTLINE],
  'no iterations': [{ ...createTextResponse(), usage: createUsage(7, 8) }, ['message 7/8']],
  'empty iterations': [{ ...createTextResponse(), usage: { ...createUsage(7, 8), iterations: [] } }, ['message 7/8']],
  'a failed consultation between two answered consultations': [
    createMessage(
      [
        createExecutorIteration(1, 1),
        createAdvisorIteration(2, 2),
        createExecutorIteration(3, 3),
        createExecutorIteration(4, 4),
        createAdvisorIteration(5, 5),
        createExecutorIteration(6, 6),
      ],
      [
        ...createConsultationBlocks(),
        createTextBlock(),
        ...createConsultationBlocks(createAdvisorError('overloaded')),
        createTextBlock(),
        ...createConsultationBlocks(),
        createTextBlock(),
      ],
    ),
    [
      'message 1/1',
      'advisor_message 2/2 answered',
      'message 3/3 resumes',
      'advisor_message overloaded',
      'message 4/4 resumes',
      'advisor_message 5/5 answered',
      'message 6/6 resumes',
    ],
  ],
  'two advisor calls in one iteration': [
    createMessage(
      [createExecutorIteration(1, 1), createAdvisorIteration(2, 2), createExecutorIteration(3, 3)],
      [
        createAdvisorCallBlock('a'),
        createAdvisorCallBlock('b'),
        createAdvisorResultBlock('a', createAdvisorError('unavailable')),
        createAdvisorResultBlock('b'),
        createTextBlock(),
      ],
    ),
    ['message 1/1', 'advisor_message unavailable', 'advisor_message 2/2 answered', 'message 3/3 resumes'],
  ],
  ...Object.fromEntries(
    ADVISOR_ERROR_CODES.map((code) => [
      code,
      [
        createMessage(
          [createExecutorIteration(10, 1), createExecutorIteration(30, 3)],
          [...createConsultationBlocks(createAdvisorError(code)), createTextBlock()],
        ),
        ['message 10/1', `advisor_message ${code}`, 'message 30/3 resumes'],
      ],
    ]),
  ),
  'a failed consultation that was billed': [
    createResponseWithResult(createAdvisorError('execution_time_exceeded')),
    ['message 10/1', 'advisor_message 20/2 execution_time_exceeded', 'message 30/3 resumes'],
  ],
  'redacted advice': [
    createResponseWithResult({ type: 'advisor_redacted_result', encrypted_content: 'x' }),
    ['message 10/1', 'advisor_message 20/2 answered', 'message 30/3 resumes'],
  ],
  'truncated advice': [
    createResponseWithResult({ type: 'advisor_result', text: 'x', stop_reason: 'max_tokens' }),
    ['message 10/1', 'advisor_message 20/2 truncated', 'message 30/3 resumes'],
  ],
  'refused advice': [
    createResponseWithResult({ type: 'advisor_result', text: '', stop_reason: 'refusal' }),
    ['message 10/1', 'advisor_message 20/2 refused', 'message 30/3 resumes'],
  ],
  'a pending advisor call': [
    createMessage([createExecutorIteration(10, 1)], [createAdvisorCallBlock('p'), createToolUseBlock()]),
    ['message 10/1'],
  ],
  'the result of a pending advisor call': [
    createMessage(
      [createAdvisorIteration(20, 2), createExecutorIteration(30, 3)],
      [createAdvisorResultBlock('p'), createTextBlock()],
    ),
    ['advisor_message 20/2 answered', 'message 30/3'],
  ],
  'the failure of a pending advisor call': [
    createMessage(
      [createExecutorIteration(30, 3)],
      [createAdvisorResultBlock('p', createAdvisorError('overloaded')), createTextBlock()],
    ),
    ['advisor_message overloaded', 'message 30/3'],
  ],
  compaction: [
    createMessage(
      [{ ...createExecutorIteration(100, 80, 55_000), type: 'compaction' }, createExecutorIteration(180, 8)],
      [{ type: 'compaction', content: 'Summary.' }, createTextBlock()],
    ),
    ['compaction 100/80', 'message 180/8'],
  ],
  'a fallback before any output': [
    createMessage(createFallbackIterations(0), [createFallbackBlock('cyber'), createTextBlock()]),
    ['message 50/0 unbilled', 'fallback_message 60/6'],
  ],
  'a fallback in a billed category': [
    createMessage(createFallbackIterations(0), [createFallbackBlock('bio'), createTextBlock()]),
    ['message 50/0', 'fallback_message 60/6'],
  ],
  'a fallback after some output': [
    createMessage(createFallbackIterations(5), [createTextBlock(), createFallbackBlock('cyber'), createTextBlock()]),
    ['message 50/5', 'fallback_message 60/6'],
  ],
  'a refusal before any output': [
    createMessage([createExecutorIteration(50, 0)], [], {
      stop_reason: 'refusal',
      stop_details: { category: 'cyber' },
    }),
    ['message 50/0 unbilled'],
  ],
  'a refusal after some output': [
    createMessage([createExecutorIteration(50, 5)], [createTextBlock()], { stop_reason: 'refusal' }),
    ['message 50/5'],
  ],
  'an unknown iteration type': [
    createMessage([
      createExecutorIteration(1, 1),
      { ...createUsage(2, 2), type: 'oracle_message', model: 'claude-fable-5' },
    ]),
    ['message 1/1', 'oracle_message 2/2'],
  ],
};

describe.each([false, true])('response shapes (stream: %s)', (stream) => {
  test.each(Object.entries(RESPONSE_SHAPES))('%s', async (_, [response, expectedOutline]) => {
    const api = await startMockApi(() => response);
    const result: any = await createTracedClient(api.url).beta.messages.create({ ...REQUEST, stream });
    if (stream) await consumeStream(result);
    expect(getStepOutline()).toEqual(expectedOutline);
    expect(getStepAttributes()[0]['call.status']).toBe('complete');
  });
});

test("a step span has its tokens and its call's attributes, and is a child of the call span", async () => {
  const body = createMessage(
    [createExecutorIteration(1, 2), createAdvisorIteration(3, 4, 5, 6, 7), createExecutorIteration(8, 9)],
    [...createConsultationBlocks(undefined, 'srvtoolu_1'), createTextBlock()],
  );
  const tools = [{ ...REQUEST.tools[0], max_uses: 2, max_tokens: 2048, caching: { type: 'ephemeral', ttl: '1h' } }];
  const api = await startMockApi(() => body);
  await createTracedClient(api.url).beta.messages.create({ ...REQUEST, tools });
  expect(getStepAttributes()[1]).toMatchObject({
    'gen_ai.response.id': body.id,
    'gen_ai.response.model': 'claude-opus-4-8',
    'tokens.input': 3,
    'tokens.output': 4,
    'tokens.cache_read': 5,
    'tokens.cache_write_5m': 6,
    'tokens.cache_write_1h': 7,
    'advisor.max_uses': 2,
    'advisor.max_tokens': 2048,
    'advisor.caching': '1h',
    'conversation.inferred_id': 'srvtoolu_1',
    'conversation.turn': 1,
    'step.timing_estimated': true,
  });
  expect(getStepAttributes()[1]).not.toHaveProperty(['consultation.pause_ms']);
  const [callSpan, ...stepSpans] = getFinishedSpans();
  const parentSpanIds = stepSpans.map((span) => span.parentSpanContext?.spanId);
  expect(parentSpanIds).toEqual(Array(3).fill(callSpan!.spanContext().spanId));
});

test.each(['during', 'after'])(
  'a 500 ms pause is measured as 500 ms if the application reads %s the transfer of the response',
  async (readTiming) => {
    let nowMs = Date.now();
    const dateNowSpy = vi.spyOn(Date, 'now').mockImplementation(() => nowMs);
    onTestFinished(() => dateNowSpy.mockRestore());
    const pendingEvents = [...toStreamEvents(createAdvisorResponse(), 50)];
    const eventCount = pendingEvents.length;
    // One event per read: the advisor's result arrives 500 ms after the previous event, and other events after 1 ms.
    const body = new ReadableStream(
      {
        pull(controller) {
          const event = pendingEvents.shift();
          if (!event) return controller.close();
          nowMs += isAdvisorResultEvent(event) ? 500 : 1;
          controller.enqueue(Buffer.from(formatSseEvent(event)));
        },
      },
      { highWaterMark: 0 },
    );
    const fetchMock = async () => new Response(body, { headers: { 'content-type': 'text/event-stream' } });
    const stream: any = await createTracedClient('http://127.0.0.1:1', { fetch: fetchMock }).beta.messages.create({
      ...REQUEST,
      stream: true,
    });
    if (readTiming === 'after') {
      await expect.poll(() => pendingEvents.length).toBe(0);
      nowMs += 20 * eventCount;
    }
    await consumeStream(stream);
    expect(getStepAttributes()[1]['consultation.pause_ms']).toBe(500);
    expect(getStepAttributes()[0]['call.first_chunk_ms']).toBeGreaterThan(0);
    expect(getStepAttributes()[0]['call.first_chunk_ms']).toBeLessThanOrEqual(getStepAttributes()[1]['step.offset_ms']);
  },
);

test('an advisor result in the first block is timed from the start of the request', async () => {
  const api = await startMockApi(() => RESPONSE_SHAPES['the result of a pending advisor call']![0], { pauseMs: 200 });
  await consumeStream(createTracedClient(api.url).beta.messages.stream(REQUEST));
  expect(getStepAttributes()[0]['step.offset_ms']).toBe(0);
  expect(getStepAttributes()[0]['consultation.pause_ms']).toBeGreaterThanOrEqual(199);
});

test.each(['disconnect', 'error', 'hang'] as const)(
  'a stream that ends during the advisor pause (%s) is incomplete, with an interrupted consultation',
  async (failureDuringPause) => {
    const api = await startMockApi(undefined, { failureDuringPause });
    const controller = new AbortController();
    const stream: any = await createTracedClient(api.url).beta.messages.create(
      { ...REQUEST, stream: true },
      { signal: controller.signal },
    );
    const readStream = async () => {
      let hasAdvisorCall = false;
      for await (const event of stream) {
        hasAdvisorCall ||= event.content_block?.type === 'server_tool_use';
        if (failureDuringPause === 'hang' && hasAdvisorCall && event.type === 'content_block_stop') controller.abort();
      }
    };
    await readStream().catch(() => {});
    expect(getStepOutline()).toEqual(['message 1000/1', 'advisor_message interrupted']);
    expect(getStepAttributes()[0]['call.status']).toBe('incomplete');
  },
);

test('an answered consultation without advisor usage makes the call incomplete', async () => {
  const api = await startMockApi(() => ({ ...createAdvisorResponse(), usage: createUsage(2300, 300) }));
  await createTracedClient(api.url).messages.create(REQUEST);
  expect(getStepOutline()).toEqual(['message 2300/300', 'advisor_message answered']);
  expect(getStepAttributes()[0]['call.status']).toBe('incomplete');
});

describe.each(['SDK patch', 'fetch wrapper'])('through the %s', (instrumentationMethod) => {
  const sendWithRetries = async (apiUrl: string) => {
    if (instrumentationMethod === 'SDK patch') return createTracedClient(apiUrl).messages.create(REQUEST);
    const init = {
      method: 'POST',
      body: JSON.stringify(REQUEST),
      headers: { 'anthropic-version': '2023-06-01', 'content-type': 'application/json' },
    };
    // Wrapping twice must not record a request twice.
    const tracedFetch = instrumentFetch(instrumentFetch());
    let response: Response;
    do {
      response = await tracedFetch(`${apiUrl}/v1/messages`, init);
    } while (response.status === 529);
    return response.json();
  };

  test('a request and its retries are one call', async () => {
    const api = await startMockServer((_, response) =>
      api.requests.length < 3
        ? sendJson(response, {}, 529, { 'retry-after-ms': '1' })
        : sendJson(response, createAdvisorResponse()),
    );
    await sendWithRetries(api.url);
    expect(getStepOutline()).toEqual(ADVISOR_RESPONSE_OUTLINE);
    expect(getStepAttributes()[0]['call.attempts']).toBe(3);
  });

  test('an HTTP error is a failed call with no tokens', async () => {
    const api = await startMockServer((_, response) => sendJson(response, { type: 'error' }, 400));
    await sendWithRetries(api.url).catch(() => {});
    expect(getStepOutline()).toEqual(['none']);
    expect(getStepAttributes()[0]).toMatchObject({ 'call.status': 'failed', 'error.type': '400' });
  });
});

test('a countTokens request is not recorded', async () => {
  const api = await startMockServer((_, response) => sendJson(response, { input_tokens: 5 }));
  await createTracedClient(api.url).beta.messages.countTokens(REQUEST);
  expect(getFinishedSpans()).toEqual([]);
});

/** Splits `bytes` into chunks, cycling through `chunkSizes`. */
function splitIntoChunks(bytes: Buffer, chunkSizes: number[]) {
  const chunks: Buffer[] = [];
  let offset = 0;
  while (offset < bytes.length) {
    const chunkSize = chunkSizes[chunks.length % chunkSizes.length]!;
    chunks.push(bytes.subarray(offset, offset + chunkSize));
    offset += chunkSize;
  }
  return chunks;
}

/** Sends a Messages API request through a traced `fetch` that returns `mockResponse` without using the network. */
function sendTracedRequest(requestBody: string, mockResponse: Response) {
  const tracedFetch = instrumentFetch(async () => mockResponse);
  return tracedFetch('http://127.0.0.1/v1/messages', {
    method: 'POST',
    body: requestBody,
    headers: { 'anthropic-version': '1' },
  });
}

test('chunk boundaries, line endings and unknown events change neither the steps nor the forwarded bytes', async () => {
  const runCount = 150;
  const ignoredEvents = [
    formatSseEvent({ type: 'ping' }),
    ': comment\n\n',
    'event: novel\ndata: not json\n\n',
    formatSseEvent({ type: 'novel', usage: createUsage(9, 9) }),
  ].join('');
  const message = createAdvisorResponse({}, createTextBlock('日本語 🙂 "type":"message_delta"'));
  const streamText = toStreamEvents(message).map(formatSseEvent).join(ignoredEvents);

  const property = fc.asyncProperty(
    fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 }),
    fc.constantFrom('\n', '\r\n', '\r'),
    async (chunkSizes, lineEnding) => {
      const bytes = Buffer.from(streamText.replaceAll('\n', lineEnding));
      const body = ReadableStream.from(splitIntoChunks(bytes, chunkSizes));
      const mockResponse = new Response(body, { headers: { 'content-type': 'text/event-stream' } });
      const response = await sendTracedRequest('{}', mockResponse);
      expect(Buffer.from(await response.arrayBuffer()).equals(bytes)).toBe(true);
      expect(getStepOutline().slice(-3)).toEqual(ADVISOR_RESPONSE_OUTLINE);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: runCount });
  expect(getStepAttributes()).toHaveLength(3 * runCount);
});

test('a later message_delta overwrites the token counts, even with lower values', async () => {
  const message = { ...createTextResponse(), usage: createUsage(100, 7, 55_000) };
  const laterDelta = formatSseEvent({
    type: 'message_delta',
    delta: { stop_reason: 'end_turn' },
    usage: { input_tokens: 181, cache_read_input_tokens: 0, output_tokens: 8 },
  });
  const streamText = toEventStream(message).replace('event: message_stop', `${laterDelta}event: message_stop`);
  const api = await startMockServer((_, response) =>
    response.writeHead(200, { 'content-type': 'text/event-stream' }).end(streamText),
  );
  await consumeStream(createTracedClient(api.url).messages.stream(REQUEST));
  expect(getStepAttributes()).toMatchObject([{ 'tokens.input': 181, 'tokens.cache_read': 0, 'tokens.output': 8 }]);
});

test('a malformed response body reaches the application unchanged, and its call is recorded', async () => {
  const runCount = 300;
  const arbitraryJson = fc.jsonValue({ maxDepth: 3 });
  const arbitraryBody = fc.oneof(
    arbitraryJson,
    fc.record({
      id: arbitraryJson,
      content: fc.array(arbitraryJson),
      stop_reason: arbitraryJson,
      usage: fc.record({ input_tokens: arbitraryJson, iterations: fc.array(arbitraryJson) }),
    }),
  );
  const property = fc.asyncProperty(arbitraryBody, async (body) => {
    const response = await sendTracedRequest(JSON.stringify(body), Response.json(body));
    expect(await response.json()).toEqual(JSON.parse(JSON.stringify(body)));
  });
  await fc.assert(property, { seed: 2, numRuns: runCount });
  expect(getStepAttributes().filter((step) => step['step.index'] === 0)).toHaveLength(runCount);
});

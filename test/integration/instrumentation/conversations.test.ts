import { describe, expect, test, vi } from 'vitest';
import { BudgetExceededError } from '../../../instrumentation/conversation/budget';
import { withConversation } from '../../../instrumentation/conversation/scope';
import {
  createAdvisorCallBlock,
  createAdvisorError,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  createTextResponse,
  createToolUseBlock,
} from '../../support/messages';
import { startMockApi } from '../../support/servers';
import { createTracedClient, getStepAttributes, REQUEST } from '../../support/traced';

/** Returns the attributes of the first step of each call. Every step has the attributes of its call. */
const getCallAttributes = () => getStepAttributes().filter((step) => step['step.index'] === 0);

/** Returns the value of one attribute for each call. */
const getAttributeValues = (name: string) => getCallAttributes().map((call) => call[name]);

const RUNNABLE_TOOL = {
  name: 'work',
  input_schema: { type: 'object' },
  run: () => 'ok',
  parse: (input: unknown) => input,
};

test.each([
  [false, false],
  [true, false],
  [false, true],
  [true, true],
])(
  'two 25-turn tool loops with the same prompt are two conversations (stream: %s, thread: %s)',
  async (stream, usesThread) => {
    const turnCount = 25;
    const turnByMessageId = new Map<string, number>();
    const api = await startMockApi(({ body }) => {
      // Outside a thread, each earlier turn has added two messages to the history.
      const previousTurn = turnByMessageId.get(body.thread?.previous_message_id) ?? (body.messages.length - 1) / 2;
      const turn = previousTurn + 1;
      const response = createTextResponse({}, turn < turnCount ? createToolUseBlock() : createTextBlock());
      turnByMessageId.set(response.id, turn);
      return response;
    });
    const { messages } = createTracedClient(api.url).beta;

    // The SDK's tool runner uses a server-side thread.
    const runThreadLoop = () =>
      messages.toolRunner({ ...REQUEST, stream, tools: [...REQUEST.tools, RUNNABLE_TOOL] }).runUntilDone();
    const runHistoryLoop = async () => {
      const request = structuredClone(REQUEST);
      while (true) {
        const response = await (stream ? messages.stream(request).finalMessage() : messages.create(request));
        if (response.stop_reason !== 'tool_use') return;
        request.messages.push({ role: 'assistant', content: response.content }, { role: 'user', content: 'Result.' });
      }
    };
    const runToolLoop = usesThread ? runThreadLoop : runHistoryLoop;
    await Promise.all([runToolLoop(), runToolLoop()]);

    const conversationIds = [...new Set(getAttributeValues('conversation.inferred_id'))];
    expect(conversationIds).toHaveLength(2);
    for (const conversationId of conversationIds) {
      const turns = getCallAttributes()
        .filter((call) => call['conversation.inferred_id'] === conversationId)
        .map((call) => call['conversation.turn']);
      expect(turns).toEqual(Array.from({ length: turnCount }, (_, index) => index + 1));
    }
    expect(getCallAttributes()[0]).not.toHaveProperty(['gen_ai.conversation.id']);
    // A thread sends its tools only in the first request, but the advisor stays enabled in every turn.
    expect(api.requests.filter(({ body }) => body.tools)).toHaveLength(usesThread ? 2 : 2 * turnCount);
    expect(getAttributeValues('advisor.model')).toEqual(Array(2 * turnCount).fill('claude-opus-4-8'));
  },
);

test('a chat whose first tool use is in its third turn is one conversation', async () => {
  const api = await startMockApi(({ body }) =>
    body.messages.length === 5 ? createAdvisorResponse() : createTextResponse(),
  );
  const client = createTracedClient(api.url);
  const runChat = async () => {
    const messages = [...REQUEST.messages];
    for (let turn = 0; turn < 4; turn++) {
      const { content } = await client.beta.messages.create({ ...REQUEST, messages });
      messages.push({ role: 'assistant', content }, { role: 'user', content: 'More.' });
    }
  };
  await runChat();
  await runChat();

  const conversationIds = getAttributeValues('conversation.inferred_id');
  expect(conversationIds).toEqual([...Array(4).fill(conversationIds[0]), ...Array(4).fill(conversationIds[4])]);
  expect(conversationIds[0]).not.toBe(conversationIds[4]);
});

test.each([
  ['a tool call', () => createToolUseBlock()],
  ['only its summary', () => createTextBlock()],
])('a conversation continues after a compaction that leaves %s to correlate by', async (_, createLastBlock) => {
  const responses = [
    createTextResponse({}, createToolUseBlock()),
    createMessage(
      [createExecutorIteration(1, 1)],
      [{ type: 'compaction', content: `Summary ${Math.random()}` }, createLastBlock()],
    ),
    createTextResponse(),
  ];
  const api = await startMockApi(() => responses[api.requests.length - 1]);
  const client = createTracedClient(api.url);
  let messages = REQUEST.messages;
  for (let turn = 0; turn < 3; turn++) {
    const { content } = await client.beta.messages.create({ ...REQUEST, messages });
    messages = [
      { role: 'assistant', content },
      { role: 'user', content: 'More.' },
    ];
  }
  expect(new Set(getAttributeValues('conversation.inferred_id')).size).toBe(1);
  expect(getAttributeValues('conversation.turn')).toEqual([1, 2, 3]);
});

test("an explicit conversation id comes from withConversation or from the SDK's conversationId option", async () => {
  const api = await startMockApi(() => createTextResponse());
  const client = createTracedClient(api.url);
  await withConversation({ id: 'from-scope', subagent: 'helper' }, () => client.messages.create(REQUEST));
  await client
    .withOptions({ maxRetries: 0 })
    .messages.create(REQUEST, { openTelemetry: { conversationId: 'from-option' } });
  expect(getCallAttributes()).toMatchObject([
    { 'gen_ai.conversation.id': 'from-scope', 'conversation.subagent': 'helper' },
    { 'gen_ai.conversation.id': 'from-option' },
  ]);
});

describe('budget', () => {
  test('exceeding a limit calls onExceeded once and marks the spans, and requests are sent unchanged', async () => {
    const api = await startMockApi();
    const onExceeded = vi.fn(() => Promise.reject(new Error('ignored')));
    await withConversation({ id: 'soft', maxConsultations: 2, onExceeded }, async () => {
      for (let i = 0; i < 4; i++) await createTracedClient(api.url).messages.create(REQUEST);
    });
    expect(onExceeded.mock.calls).toEqual([[{ conversationId: 'soft', consultations: 3, advisorTokens: 7200 }]]);
    expect(getAttributeValues('conversation.over_budget')).toEqual([undefined, undefined, true, true]);
    expect(api.requests.map(({ body }) => body)).toEqual(Array(4).fill(REQUEST));
  });

  test.each([false, true])('with reject, the next call is neither sent nor retried (stream: %s)', async (stream) => {
    const api = await startMockApi();
    const client = createTracedClient(api.url);
    const sendRequest = () =>
      withConversation({ id: `hard-${stream}`, maxAdvisorTokens: 3000, reject: true }, () =>
        stream ? client.beta.messages.stream(REQUEST).finalMessage() : client.beta.messages.create(REQUEST),
      );
    await sendRequest();
    await sendRequest();
    const error = await sendRequest().catch((rejection) => rejection);
    expect(stream ? error.cause : error).toBeInstanceOf(BudgetExceededError);
    expect(api.requests).toHaveLength(2);
    expect(getCallAttributes()).toHaveLength(2);
  });

  test('a request that completes a pending consultation is not rejected', async () => {
    const api = await startMockApi();
    const client = createTracedClient(api.url);
    const sendWithHistory = (assistantContent: any[]) =>
      client.messages.create({
        ...REQUEST,
        messages: [...REQUEST.messages, { role: 'assistant', content: assistantContent }],
      });
    await withConversation({ id: 'pending', maxConsultations: 0, reject: true }, async () => {
      await client.messages.create(REQUEST);
      await sendWithHistory([...createConsultationBlocks(), createAdvisorCallBlock('pending')]);
      await expect(sendWithHistory(createConsultationBlocks())).rejects.toThrow(BudgetExceededError);
    });
    expect(api.requests).toHaveLength(2);
  });

  test('a thread request, which has no history, may also complete a pending consultation', async () => {
    const responses = [createAdvisorResponse({}, createAdvisorCallBlock('pending')), createTextResponse()];
    const api = await startMockApi(() => responses[api.requests.length - 1]);
    const sendInThread = (thread: object) => createTracedClient(api.url).beta.messages.create({ ...REQUEST, thread });
    await withConversation({ id: 'thread', maxConsultations: 0, reject: true }, async () => {
      await sendInThread({ type: 'create' });
      await sendInThread({ type: 'continue', previous_message_id: responses[0].id });
      await expect(sendInThread({ type: 'continue', previous_message_id: responses[1].id })).rejects.toThrow(
        BudgetExceededError,
      );
    });
  });

  test('concurrent conversations have separate counters, and max_uses_exceeded is not counted', async () => {
    const maxCallCount = 9;
    const createMaxUsesResponse = () =>
      createMessage(
        [createExecutorIteration(1, 1), createExecutorIteration(1, 1)],
        [...createConsultationBlocks(createAdvisorError('max_uses_exceeded')), createTextBlock()],
      );
    const api = await startMockApi(({ body }) => (body.system ? createMaxUsesResponse() : createAdvisorResponse()));
    const client = createTracedClient(api.url);
    const countCallsUntilRejected = (id: string, maxConsultations: number, system?: string) =>
      withConversation({ id, maxConsultations, reject: true }, async () => {
        for (let callCount = 0; callCount < maxCallCount; callCount++) {
          try {
            await client.messages.create({ ...REQUEST, system });
          } catch {
            return callCount;
          }
        }
        return maxCallCount;
      });

    const callCounts = await Promise.all([
      countCallsUntilRejected('a', 1),
      countCallsUntilRejected('b', 4),
      countCallsUntilRejected('c', 1, 'respond with max_uses_exceeded'),
    ]);
    expect(callCounts).toEqual([2, 5, maxCallCount]);
  });

  test('withConversation throws if a limit is NaN', () => {
    expect(() => withConversation({ id: 'x', maxConsultations: Number.NaN }, () => {})).toThrow(
      'maxConsultations must be a number',
    );
  });
});

describe('an advisor tool that a message adds or removes', () => {
  const [advisorTool] = REQUEST.tools;
  const createToolChange = (type, name = 'advisor') => ({ type, tool: { type: 'tool_reference', name } });
  const createSystemMessage = (block) => ({ role: 'system', content: [block] });
  const createCompactionMessage = (toolChanges?) => ({
    role: 'assistant',
    content: [{ type: 'compaction', content: 'So far.', tool_changes: toolChanges }],
  });
  const removalMessage = createSystemMessage(createToolChange('tool_removal'));
  const additionMessage = createSystemMessage(createToolChange('tool_addition'));
  const definitionMessage = createSystemMessage({
    type: 'tool_addition',
    tool: { type: 'tool_definition', definition: { ...advisorTool, model: 'claude-fable-5' } },
  });

  test.each([
    {
      title: 'is enabled by a tool definition',
      tools: [],
      history: [definitionMessage],
      expectedModel: 'claude-fable-5',
    },
    { title: 'is disabled by a removal', tools: [advisorTool], history: [removalMessage], expectedModel: undefined },
    {
      title: 'is enabled again by an addition',
      tools: [advisorTool],
      history: [removalMessage, additionMessage],
      expectedModel: advisorTool.model,
    },
    {
      title: "ignores another tool's removal",
      tools: [advisorTool],
      history: [createSystemMessage(createToolChange('tool_removal', 'work'))],
      expectedModel: advisorTool.model,
    },
    {
      title: 'is disabled by a compacted removal',
      tools: [advisorTool],
      history: [createCompactionMessage([createToolChange('tool_removal')])],
      expectedModel: undefined,
    },
    {
      title: 'is reset by a later compaction',
      tools: [advisorTool],
      history: [removalMessage, createCompactionMessage()],
      expectedModel: advisorTool.model,
    },
  ])('$title', async ({ tools, history, expectedModel }) => {
    const api = await startMockApi(() => createTextResponse());
    await createTracedClient(api.url).beta.messages.create({
      ...REQUEST,
      tools,
      messages: [...REQUEST.messages, ...history, ...REQUEST.messages],
    });
    expect(getAttributeValues('advisor.model')).toEqual([expectedModel]);
  });

  test('stays disabled in a thread until it is added again', async () => {
    const api = await startMockApi(() => createTextResponse());
    const { messages } = createTracedClient(api.url).beta;
    let response = await messages.create({ ...REQUEST, thread: { type: 'create' } });
    for (const systemMessages of [[removalMessage], [], [additionMessage]]) {
      response = await messages.create({
        ...REQUEST,
        tools: undefined,
        thread: { type: 'continue', previous_message_id: response.id },
        messages: [...systemMessages, ...REQUEST.messages],
      });
    }
    expect(getAttributeValues('advisor.model')).toEqual([advisorTool.model, undefined, undefined, advisorTool.model]);
  });
});

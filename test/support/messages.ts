/** Builds synthetic Messages API responses in the documented wire format, as JSON bodies or as event streams. */

const EXECUTOR_ITERATION_TYPES = ['message', 'fallback_message'];
const SUMMED_USAGE_FIELDS = ['input_tokens', 'output_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens'];

let idCount = 0;

/** Returns an ID that is unique across concurrent test processes. */
export function generateId(prefix: string) {
  idCount++;
  return `${prefix}_${process.pid}x${idCount}`;
}

export function createUsage(
  inputTokens: number,
  outputTokens: number,
  cacheReadTokens = 0,
  cacheWrite5mTokens = 0,
  cacheWrite1hTokens = 0,
) {
  return {
    input_tokens: inputTokens,
    output_tokens: outputTokens,
    cache_read_input_tokens: cacheReadTokens,
    cache_creation_input_tokens: cacheWrite5mTokens + cacheWrite1hTokens,
    cache_creation: { ephemeral_5m_input_tokens: cacheWrite5mTokens, ephemeral_1h_input_tokens: cacheWrite1hTokens },
  };
}

export const createExecutorIteration = (...tokenCounts: Parameters<typeof createUsage>) => ({
  type: 'message',
  ...createUsage(...tokenCounts),
});
export const createAdvisorIteration = (...tokenCounts: Parameters<typeof createUsage>) => ({
  type: 'advisor_message',
  model: 'claude-opus-4-8',
  ...createUsage(...tokenCounts),
});

export const createTextBlock = (text = 'Done.') => ({ type: 'text', text });
export const createToolUseBlock = (id = generateId('toolu')) => ({ type: 'tool_use', id, name: 'work', input: {} });
export const createAdvisorCallBlock = (id: string) => ({ type: 'server_tool_use', id, name: 'advisor', input: {} });
export const createAdvisorResultBlock = (
  toolUseId: string,
  content: object = { type: 'advisor_result', text: 'Advice.' },
) => ({
  type: 'advisor_tool_result',
  tool_use_id: toolUseId,
  content,
});
export const createAdvisorError = (errorCode: string) => ({ type: 'advisor_tool_result_error', error_code: errorCode });

/** Creates the two content blocks of one consultation: the advisor call and its result. */
export function createConsultationBlocks(resultContent?: object, toolUseId = generateId('srvtoolu')) {
  return [createAdvisorCallBlock(toolUseId), createAdvisorResultBlock(toolUseId, resultContent)];
}

/**
 * Creates a response body. As in the API, the top-level `usage` is the sum of the executor's iterations.
 *
 * @param overrides Top-level fields to replace. `overrides.usage` is merged into the computed usage.
 */
export function createMessage(iterations: any[], content: any[] = [createTextBlock()], overrides: any = {}): any {
  const executorIterations = iterations.filter(({ type }) => EXECUTOR_ITERATION_TYPES.includes(type));
  const sumUsageField = (field: string) => executorIterations.reduce((sum, iteration) => sum + iteration[field], 0);
  const usageTotals = Object.fromEntries(SUMMED_USAGE_FIELDS.map((field) => [field, sumUsageField(field)]));
  return {
    id: generateId('msg'),
    type: 'message',
    role: 'assistant',
    model: 'claude-sonnet-5',
    content,
    stop_reason: content.some(({ type }) => type === 'tool_use') ? 'tool_use' : 'end_turn',
    stop_sequence: null,
    ...overrides,
    usage: { ...usageTotals, iterations, ...overrides.usage },
  };
}

/**
 * Creates a response with one consultation. Its costs in USD are:
 * - executor, Sonnet 5 at 2 and 10 per million: 2,300 input and 300 output tokens = 0.0046 + 0.003 = 0.0076
 * - advisor, Opus 4.8 at 5 and 25 per million: 2,000 input and 400 output tokens = 0.02
 * - baseline, Opus 4.8 without an advisor: 1,000 input and 300 output tokens = 0.0125
 */
export function createAdvisorResponse(overrides = {}, lastBlock: any = createTextBlock()) {
  return createMessage(
    [createExecutorIteration(1000, 100), createAdvisorIteration(2000, 400), createExecutorIteration(1300, 200)],
    [createTextBlock('Let me ask.'), ...createConsultationBlocks(), lastBlock],
    overrides,
  );
}

/** The cost of `createAdvisorResponse()` in USD. */
export const ADVISOR_RESPONSE_COST = { executor: 0.0076, advisor: 0.02, tools: 0, total: 0.0276 };

/**
 * Creates a response without a consultation. Its 1,000 input and 100 output tokens cost 0.003 USD on Sonnet 5, and
 * 0.0075 USD on the baseline, Opus 4.8.
 */
export function createTextResponse(overrides = {}, lastBlock: any = createTextBlock()) {
  return createMessage([createExecutorIteration(1000, 100)], [lastBlock], overrides);
}

/**
 * Converts a response body to the events that the API would stream for it.
 *
 * @param deltaCount The number of delta events per text block. Each repeats the block's entire text.
 */
export function toStreamEvents(body: any, deltaCount = 1): any[] {
  const { content, usage, stop_reason, stop_details, ...messageFields } = body;
  const { iterations, service_tier, inference_geo, speed } = usage;
  const { type, model, ...firstIterationUsage } = iterations?.[0] ?? usage;
  const initialUsage = { ...firstIterationUsage, output_tokens: 1, service_tier, inference_geo, speed };
  return [
    { type: 'message_start', message: { ...messageFields, content: [], stop_reason: null, usage: initialUsage } },
    ...content.flatMap((block: any, index: number) => createBlockEvents(block, index, deltaCount)),
    { type: 'message_delta', delta: { stop_reason, stop_sequence: null, stop_details }, usage },
    { type: 'message_stop' },
  ];
}

function createBlockEvents(block: any, index: number, deltaCount: number) {
  return [
    { type: 'content_block_start', index, content_block: block.type === 'text' ? { ...block, text: '' } : block },
    ...createBlockDeltas(block, deltaCount).map((delta) => ({ type: 'content_block_delta', index, delta })),
    { type: 'content_block_stop', index },
  ];
}

function createBlockDeltas(block: any, deltaCount: number): object[] {
  if (block.type === 'text') {
    return Array.from({ length: deltaCount }, () => ({ type: 'text_delta', text: block.text }));
  }
  if (block.type === 'tool_use' && Object.keys(block.input).length > 0) {
    return [{ type: 'input_json_delta', partial_json: JSON.stringify(block.input) }];
  }
  return [];
}

export const formatSseEvent = (event: any) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
export const toEventStream = (body: any, deltaCount = 1) =>
  toStreamEvents(body, deltaCount).map(formatSseEvent).join('');
export const isAdvisorResultEvent = (event: any) => event.content_block?.type === 'advisor_tool_result';

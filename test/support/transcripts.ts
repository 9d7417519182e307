/** Builds synthetic lines of a Claude Code transcript (JSONL). */

const LINE_INTERVAL_MS = 1000;

/**
 * Creates one assistant line per content block of the response `body`, as Claude Code does.
 *
 * @param options `partialLineCount` is the number of leading lines that have only the usage from `message_start`.
 * Every other property overrides a field of each line.
 */
export function createTranscriptLines(body: any, startTime: number, options: any = {}): string[] {
  const { partialLineCount = 0, ...lineOverrides } = options;
  const { iterations, ...usageTotals } = body.usage;
  const { type, ...firstIterationUsage } = iterations[0];
  const partialMessageFields = { stop_reason: null, usage: { ...firstIterationUsage, output_tokens: 1 } };
  const finalMessageFields = { usage: { ...usageTotals, iterations } };
  return body.content.map((block: any, index: number) =>
    JSON.stringify({
      isSidechain: false,
      cwd: '/home/user/shop',
      sessionId: 'session-1',
      version: '2.1.0',
      message: { ...body, content: [block], ...(index < partialLineCount ? partialMessageFields : finalMessageFields) },
      requestId: `req_${body.id}`,
      type: 'assistant',
      uuid: `${body.id}-${index}`,
      timestamp: new Date(startTime + index * LINE_INTERVAL_MS).toISOString(),
      advisorModel: 'claude-opus-4-8',
      ...lineOverrides,
    }),
  );
}

/** Creates a user line that has one tool result with `content`. */
export function createUserLine(content: string, time: number, sessionId = 'session-1') {
  const message = { role: 'user', content: [{ type: 'tool_result', tool_use_id: 'toolu_1', content }] };
  return JSON.stringify({
    isSidechain: false,
    sessionId,
    type: 'user',
    message,
    timestamp: new Date(time).toISOString(),
  });
}

/** Generates Messages API requests and responses for the overhead, startup and proxy benchmarks. */
import { SeededRandom } from '../demo/random';
import {
  createAdvisorResponse,
  createTextResponse,
  createToolUseBlock,
  formatSseEvent,
  generateId,
  toStreamEvents,
} from '../test/support/messages';

/** The number of responses that `createResponseCycle` returns. */
export const RESPONSES_PER_CYCLE = 25;
/** The executor's output tokens in one cycle: 22 responses without a consultation, and 3 with one. */
export const OUTPUT_TOKENS_PER_CYCLE = 22 * 100 + 3 * 300;

const TOOL_RESULT_BYTES = 8000;
const WORDS = 'the of function return const value error file test await string import path read write user'.split(' ');

/** Generates random words, with a total of at least `minLength` characters. */
export function generateText(random: SeededRandom, minLength: number): string {
  let text = '';
  while (text.length < minLength) {
    const word = WORDS[random.nextInteger([0, WORDS.length - 1])];
    const separator = random.nextFloat() < 0.1 ? '\n' : ' ';
    text += word + separator;
  }
  return text;
}

/** Creates a request with the advisor enabled, whose history has about `historyBytes` of tool results. */
export function createRequest({ historyBytes = 0, stream = false } = {}): object {
  const random = new SeededRandom('history');
  const toolUseIds = Array.from({ length: Math.round(historyBytes / TOOL_RESULT_BYTES) }, () => generateId('toolu'));
  const history = toolUseIds.flatMap((id) => [
    { role: 'assistant', content: [createToolUseBlock(id)] },
    {
      role: 'user',
      content: [{ type: 'tool_result', tool_use_id: id, content: generateText(random, TOOL_RESULT_BYTES) }],
    },
  ]);
  return {
    model: 'claude-sonnet-5',
    max_tokens: 1024,
    stream,
    tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' }],
    messages: [{ role: 'user', content: 'Go.' }, ...history],
  };
}

/**
 * Creates the responses that a mock API repeats, each as a list of body chunks. Three have a consultation.
 *
 * @param deltaCount The number of text deltas in each streamed response. If 0, each response is one JSON chunk.
 */
export function createResponseCycle(deltaCount = 0): string[][] {
  return Array.from({ length: RESPONSES_PER_CYCLE }, (_, index) => {
    const hasConsultation = index % 8 === 3;
    const body = hasConsultation ? createAdvisorResponse() : createTextResponse();
    if (deltaCount === 0) return [JSON.stringify(body)];
    const textBlockCount = hasConsultation ? 2 : 1;
    return toStreamEvents(body, deltaCount / textBlockCount).map(formatSseEvent);
  });
}

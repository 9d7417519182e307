import {
  createAdvisorIteration,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextBlock,
  generateId,
} from './messages';
import { sendJson, sendMessageResponse, startMockServer } from './servers';

const MESSAGES_PATH = /\/v1\/messages(\?|$)/;

/**
 * Starts a mock Messages API for the real Claude Code client. A response to a user prompt has a consultation if the
 * request enables the advisor, and starts a subagent if the prompt contains `DELEGATE`.
 *
 * @returns The mock server, and in `billedUsage` the running totals of the calls and tokens in its responses.
 */
export async function startClaudeCodeMockApi() {
  const billedUsage = { calls: 0, input: 0, output: 0, cacheRead: 0, cacheWrite: 0, advisorInput: 0 };

  function addBilledTokens(iteration: ReturnType<typeof createExecutorIteration>) {
    billedUsage.input += iteration.input_tokens;
    billedUsage.output += iteration.output_tokens;
    billedUsage.cacheRead += iteration.cache_read_input_tokens;
    billedUsage.cacheWrite += iteration.cache_creation_input_tokens;
    if (iteration.type === 'advisor_message') billedUsage.advisorInput += iteration.input_tokens;
  }

  const server = await startMockServer((request, response) => {
    if (!MESSAGES_PATH.test(request.url!)) return sendJson(response, {}, 404);
    const { messages, tools = [], model } = request.body;
    const userContent = JSON.stringify(messages.findLast((message: any) => message.role === 'user').content);
    // The client also sends tool results, and a request for a summary when it compacts the conversation.
    const isUserPrompt = !userContent.includes('tool_result') && !userContent.includes('summary');
    const hasConsultation = isUserPrompt && tools.some((tool: any) => tool.type?.startsWith('advisor_'));
    const shouldDelegate = isUserPrompt && userContent.includes('DELEGATE') && !userContent.includes('Look around');

    billedUsage.calls++;
    const iterations = createIterations(billedUsage.calls, hasConsultation);
    for (const iteration of iterations) addBilledTokens(iteration);

    const lastBlock = shouldDelegate ? createSubagentToolUseBlock() : createTextBlock('Done.');
    const content = hasConsultation ? [...createConsultationBlocks(), lastBlock] : [lastBlock];
    return sendMessageResponse(request, response, createMessage(iterations, content, { model }), { pauseMs: 100 });
  });
  return { ...server, billedUsage };
}

/** The token counts depend on `callNumber`, so that no two calls have the same usage. */
function createIterations(callNumber: number, hasConsultation: boolean) {
  const firstIteration = createExecutorIteration(1000 + callNumber, 100 + callNumber, 5000, 0, 300);
  if (!hasConsultation) return [firstIteration];
  return [
    firstIteration,
    createAdvisorIteration(20_000 + callNumber, 2000),
    createExecutorIteration(40, 50, 6000, 700),
  ];
}

function createSubagentToolUseBlock() {
  return {
    type: 'tool_use',
    id: generateId('toolu'),
    name: 'Agent',
    input: { description: 'Look', prompt: 'Look around.', subagent_type: 'general-purpose', run_in_background: false },
  };
}

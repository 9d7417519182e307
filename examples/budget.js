// A tool loop that stops once it has consulted the advisor more than twice. It needs ANTHROPIC_API_KEY.
import Anthropic from '@anthropic-ai/sdk';
import { betaTool } from '@anthropic-ai/sdk/helpers/beta/json-schema';
import { BudgetExceededError, instrument, withConversation } from 'advisorscope/instrumentation';

const client = instrument(new Anthropic());

const runTestsTool = betaTool({
  name: 'run_tests',
  description: 'Runs the test suite',
  inputSchema: { type: 'object', properties: {} },
  run: () => '1 test failed: a timeout in checkout',
});

const conversationOptions = {
  id: `flaky-test-${Date.now()}`,
  maxConsultations: 2,
  onExceeded: ({ consultations }) => console.log(`Over budget after ${consultations} consultations.`),
  // Throws BudgetExceededError at the next call. Without `reject`, the loop continues after onExceeded.
  reject: true,
};

try {
  const finalMessage = await withConversation(conversationOptions, () =>
    client.beta.messages
      .toolRunner({
        model: 'claude-sonnet-5',
        max_tokens: 4096,
        max_iterations: 10,
        betas: ['advisor-tool-2026-03-01'],
        tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' }, runTestsTool],
        messages: [{ role: 'user', content: 'Find out why the tests fail. Ask the advisor before each step.' }],
      })
      .runUntilDone(),
  );
  console.log(finalMessage.content.findLast((block) => block.type === 'text')?.text);
} catch (error) {
  if (!(error instanceof BudgetExceededError)) throw error;
  console.log(`Stopped before the next call. The advisor had used ${error.use.advisorTokens} tokens.`);
}

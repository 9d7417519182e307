// Runs the same small tasks in three arms, and records whether each answer was correct. It needs ANTHROPIC_API_KEY.
// Then: advisorscope experiment --by tag:arm --control opus --pair tag:task
import Anthropic from '@anthropic-ai/sdk';
import { instrument, recordResult, withConversation } from 'advisorscope/instrumentation';

const client = instrument(new Anthropic());
const advisorTool = { type: 'advisor_20260301', name: 'advisor', model: 'claude-opus-4-8' };

const ARMS = {
  opus: { model: 'claude-opus-4-8' },
  sonnet: { model: 'claude-sonnet-5' },
  advised: { model: 'claude-sonnet-5', betas: ['advisor-tool-2026-03-01'], tools: [advisorTool] },
};
const TASKS = {
  primes: ['How many primes are below 1,000?', '168'],
  zeros: ['How many zeros does 250! end in?', '62'],
  paths: ['How many shortest paths cross an 8 by 8 grid of squares from corner to corner?', '12870'],
  digits: ['What is the sum of the digits of 2 to the power of 100?', '115'],
};

const runId = Date.now();
for (const [task, [question, expectedAnswer]] of Object.entries(TASKS)) {
  for (const [arm, requestParams] of Object.entries(ARMS)) {
    await withConversation({ id: `${runId}-${task}-${arm}`, tags: { arm, task } }, async () => {
      const messages = [{ role: 'user', content: `${question} End with the number alone, in plain digits.` }];
      const { content } = await client.beta.messages.create({ ...requestParams, max_tokens: 4096, messages });
      const answer = content.findLast((block) => block.type === 'text')?.text ?? '';
      recordResult({ success: answer.trim().endsWith(expectedAnswer) });
    });
  }
}
console.log(`Ran ${Object.keys(TASKS).length} tasks in ${Object.keys(ARMS).length} arms.`);

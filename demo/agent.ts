// A simulated agent. It uses the real Anthropic SDK and instrumentation, with a mock API and a simulated clock.

import Anthropic from '@anthropic-ai/sdk';
import { patchSdkClient, Recorder, withConversation, type Call } from '../instrumentation/internal';
import { MockMessagesApi, type SimulatedClock } from './mock-api';
import { SeededRandom } from './random';
import { TENANTS, type Scenario } from './scenarios';

/** The number of turns of a subagent, relative to the scenario's `turnCount`. */
const SUBAGENT_TURN_SCALE = 0.4;

/** One run of a scenario's agent, which produces one conversation. */
export interface Task {
  scenario: Scenario;
  seed: string;
  /** Identifies the task across the arms of an experiment. */
  name?: string;
  /** Epoch milliseconds. */
  startTime: number;
  /** Whether the task runs on the agent's latest version. */
  isNewRelease: boolean;
  /** Whether a subagent has the same advisor as the main agent, or none. Defaults to true. */
  isSubagentAdvisorEnabled?: boolean;
}

/** Runs `task` and returns the calls that the instrumentation recorded. */
export async function runTask(task: Task): Promise<Call[]> {
  const { scenario, seed, isNewRelease, isSubagentAdvisorEnabled = true } = task;
  const calls: Call[] = [];
  const clock: SimulatedClock = { now: task.startTime };
  const sink = {
    addCall(call: Call): void {
      calls.push(call);
    },
    addSpan(): void {},
  };
  const recorderProvider = { recorder: new Recorder('sdk', () => clock.now), getSink: () => sink };
  const random = new SeededRandom(`${seed}/agent`);

  const runAgent = async (api: MockMessagesApi, isAdvisorEnabled: boolean): Promise<void> => {
    const client = createClient(api);
    patchSdkClient(client, recorderProvider, 'the demo');
    await runToolLoop(client, scenario.executor, buildTools(scenario, isAdvisorEnabled), () => {
      clock.now += random.nextInteger(scenario.toolDurationSeconds) * 1000;
    });
  };

  const id = generateConversationId(scenario, random);
  const tags = {
    tenant: TENANTS[random.nextInteger([0, TENANTS.length - 1])]!,
    ...(scenario.arm && { arm: scenario.arm.name, task: task.name }),
  };
  const mainApi = new MockMessagesApi({ scenario, seed, isNewRelease, clock });
  await withConversation({ id, tags }, () => runAgent(mainApi, true));

  if (scenario.hasSubagent) {
    const subagentApi = new MockMessagesApi({
      scenario,
      seed: `${seed}/subagent`,
      isNewRelease,
      clock,
      turnScale: SUBAGENT_TURN_SCALE,
    });
    await withConversation({ id, tags, subagent: 'fact-checker' }, () =>
      runAgent(subagentApi, isSubagentAdvisorEnabled),
    );
  }
  return calls;
}

/** Returns the first word of the service name and 8 random characters, such as `code-3xK9mPq2`. */
function generateConversationId({ service }: Scenario, random: SeededRandom): string {
  const randomCharacters = random.nextId('').slice('_01'.length);
  return `${service.split('-')[0]}-${randomCharacters.slice(0, 8)}`;
}

function createClient(api: MockMessagesApi): Anthropic {
  // These options are explicit so that the SDK does not read them from the user's environment variables.
  return new Anthropic({
    apiKey: 'simulated',
    authToken: null,
    baseURL: 'http://127.0.0.1',
    fetch: api.fetch,
    openTelemetry: false,
    logLevel: 'off',
  });
}

function buildTools(scenario: Scenario, isAdvisorEnabled: boolean): Anthropic.Beta.BetaToolUnion[] {
  const tools: Anthropic.Beta.BetaToolUnion[] = [{ name: 'work', input_schema: { type: 'object' } }];
  if (isAdvisorEnabled && scenario.advisorTool) {
    tools.push({ type: 'advisor_20260301', name: 'advisor', ...scenario.advisorTool } as Anthropic.Beta.BetaToolUnion);
  }
  return tools;
}

/** Calls the API repeatedly, with `runTool` between the calls, until a response has no `tool_use` block. */
async function runToolLoop(
  client: Anthropic,
  model: string,
  tools: Anthropic.Beta.BetaToolUnion[],
  runTool: () => void,
): Promise<void> {
  const messages: Anthropic.Beta.BetaMessageParam[] = [{ role: 'user', content: 'Do the simulated task.' }];
  while (true) {
    const stream = await client.beta.messages.create({
      model,
      max_tokens: 4096,
      betas: ['advisor-tool-2026-03-01'],
      tools,
      messages,
      stream: true,
    });
    const content: Anthropic.Beta.BetaContentBlock[] = [];
    for await (const event of stream) {
      if (event.type === 'content_block_start') content.push(event.content_block);
    }
    const toolUse = content.find((block) => block.type === 'tool_use');
    if (!toolUse) return;
    runTool();
    messages.push(
      { role: 'assistant', content },
      { role: 'user', content: [{ type: 'tool_result', tool_use_id: toolUse.id, content: 'Done.' }] },
    );
  }
}

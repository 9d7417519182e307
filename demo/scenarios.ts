import type { IntegerRange, SeededRandom } from './random';

/**
 * The configuration and the workload of a simulated agent. The agent runs tasks: each task is one conversation, and
 * each turn of it is one API call. `isNewRelease` tells whether a task runs on the agent's latest version.
 */
export interface Scenario {
  service: string;
  /** The model that the agent's requests name. */
  executor: string;
  /** The fields of the advisor tool definition. If omitted, the advisor is not enabled. */
  advisorTool?: Record<string, unknown>;
  tasksPerDay: number;
  /** The number of turns in a task. */
  turnCount: IntegerRange;
  initialPromptTokens: IntegerRange;
  /** The tokens that each tool result adds to the prompt. */
  toolResultTokens: IntegerRange;
  /** The executor's output tokens per turn. */
  outputTokens: IntegerRange;
  /** The advisor's output tokens per consultation, before the tool's `max_tokens` is applied. */
  adviceTokens: IntegerRange;
  /** The time between two turns, during which the agent runs its own tool. */
  toolDurationSeconds: IntegerRange;
  /** Returns the zero-based indexes of the turns in which the executor consults the advisor. */
  pickConsultationTurns(turnCount: number, random: SeededRandom, isNewRelease: boolean): number[];
  /** Returns the probability that a consultation fails. */
  getFailureRate(isNewRelease: boolean): number;
  /** Whether the agent also runs a subagent in each task. */
  hasSubagent?: boolean;
  /** Set if the scenario is one arm (variant) of an experiment. All arms run the same tasks. */
  arm?: { name: string; successRate: number };
}

const listIndexes = (length: number): number[] => Array.from({ length }, (_, index) => index);

/** The workload that the arms of the demo's experiment share. */
const BUG_FIXER = {
  service: 'bug-fixer',
  tasksPerDay: 22,
  turnCount: [5, 9],
  initialPromptTokens: [6000, 10_000],
  toolResultTokens: [1500, 3000],
  outputTokens: [2500, 6000],
  adviceTokens: [500, 900],
  toolDurationSeconds: [5, 20],
  pickConsultationTurns: () => [1],
  getFailureRate: () => 0,
} satisfies Omit<Scenario, 'executor'>;

/** Each task picks one entry uniformly, so repeating a tenant increases its share of the tasks. */
export const TENANTS = ['acme', 'acme', 'acme', 'globex', 'globex', 'initech', 'umbrella'];

export const SCENARIOS: Scenario[] = [
  {
    // The advisor saves money: the agent consults once for a plan, and sometimes again for a final review.
    service: 'code-review',
    executor: 'claude-sonnet-5-5',
    advisorTool: { model: 'claude-opus-5-5', max_tokens: 2048 },
    tasksPerDay: 14,
    turnCount: [30, 42],
    initialPromptTokens: [18_000, 30_000],
    toolResultTokens: [1500, 4000],
    outputTokens: [900, 2600],
    adviceTokens: [700, 1100],
    toolDurationSeconds: [10, 40],
    pickConsultationTurns: (turnCount, random) => (random.nextFloat() < 0.4 ? [2, turnCount - 6] : [2]),
    getFailureRate: () => 0,
  },
  {
    // Overuse: since the latest release, the agent and its subagent consult on most turns and get long advice.
    service: 'research-agent',
    executor: 'claude-sonnet-5',
    advisorTool: { model: 'claude-fable-5-1', caching: { type: 'ephemeral', ttl: '5m' } },
    tasksPerDay: 4,
    turnCount: [20, 28],
    initialPromptTokens: [40_000, 70_000],
    toolResultTokens: [2500, 7000],
    outputTokens: [500, 1500],
    adviceTokens: [1500, 7000],
    toolDurationSeconds: [5, 30],
    pickConsultationTurns: (turnCount, random, isNewRelease) =>
      listIndexes(turnCount).filter(() => random.nextFloat() < (isNewRelease ? 0.6 : 0.12)),
    getFailureRate: () => 0.02,
    hasSubagent: true,
  },
  {
    // Missing advisor caching: several consultations in quick succession each read a long prompt uncached.
    service: 'migration-agent',
    executor: 'claude-sonnet-5-5',
    advisorTool: { model: 'claude-opus-5-5' },
    tasksPerDay: 7,
    turnCount: [20, 26],
    initialPromptTokens: [90_000, 130_000],
    toolResultTokens: [1000, 3000],
    outputTokens: [500, 1400],
    adviceTokens: [600, 1300],
    toolDurationSeconds: [4, 20],
    pickConsultationTurns: (_turnCount, random) =>
      listIndexes(random.nextInteger([3, 4])).map((index) => 4 + 3 * index),
    getFailureRate: () => 0,
  },
  {
    // Since the latest release most consultations fail. They cost nothing, which inflates the estimated savings.
    service: 'support-triage',
    executor: 'claude-haiku-4-5',
    advisorTool: { model: 'claude-opus-5-5', max_tokens: 1024 },
    tasksPerDay: 28,
    turnCount: [8, 10],
    initialPromptTokens: [9000, 16_000],
    toolResultTokens: [600, 2000],
    outputTokens: [250, 700],
    adviceTokens: [400, 1060],
    toolDurationSeconds: [30, 90],
    pickConsultationTurns: (turnCount) => [1, turnCount - 2],
    getFailureRate: (isNewRelease) => (isNewRelease ? 0.9 : 0.03),
  },
  // An experiment with three arms. Sonnet with an advisor has nearly the success rate of Opus alone, and a lower cost
  // per success than either model alone.
  { ...BUG_FIXER, executor: 'claude-opus-5-5', arm: { name: 'opus', successRate: 0.8 } },
  {
    ...BUG_FIXER,
    executor: 'claude-sonnet-5-5',
    advisorTool: { model: 'claude-opus-5-5', max_tokens: 2048 },
    arm: { name: 'sonnet+advisor', successRate: 0.79 },
  },
  { ...BUG_FIXER, executor: 'claude-sonnet-5-5', arm: { name: 'sonnet', successRate: 0.58 } },
];

import { PromptCache } from './prompt-cache';
import { SeededRandom, type IntegerRange } from './random';
import type { Scenario } from './scenarios';

/** The error codes of failed consultations. Repeating a code makes it more likely. */
const ERROR_CODES = ['unavailable', 'unavailable', 'overloaded', 'too_many_requests'];

const ADVISOR_SYSTEM_PROMPT_TOKENS = 1400;
/** The tokens that advice adds to the executor's prompt. The advisor's thinking is billed, but is not passed on. */
const VISIBLE_ADVICE_TOKENS = 400;
/** In a turn with a consultation, the fraction of the executor's output that precedes it. */
const OUTPUT_FRACTION_BEFORE_ADVICE = 0.25;

/** The parameters of the simulated latency. */
const EXECUTOR_BASE_LATENCY_MS: IntegerRange = [500, 1500];
const EXECUTOR_PROMPT_TOKENS_PER_MS = 150;
const EXECUTOR_MS_PER_OUTPUT_TOKEN = 12;
const ADVISOR_BASE_LATENCY_MS = 9000;
const ADVISOR_PROMPT_TOKENS_PER_MS = 15;
const ADVISOR_MS_PER_OUTPUT_TOKEN = 7;
const ADVISOR_ERROR_LATENCY_MS = 4000;

export interface SimulatedClock {
  /** Epoch milliseconds. */
  now: number;
}

export interface MockMessagesApiOptions {
  scenario: Scenario;
  seed: string;
  isNewRelease: boolean;
  /** Advanced as responses are read. */
  clock: SimulatedClock;
  /** Multiplies the scenario's `turnCount`. Defaults to 1. */
  turnScale?: number;
}

/** An entry of a request's `tools`. All fields except `name` belong to the advisor tool. */
interface ToolDefinition {
  name: string;
  model?: string;
  max_uses?: number;
  max_tokens?: number;
  caching?: { ttl?: string } | null;
}

interface MessagesRequest {
  model: string;
  tools: ToolDefinition[];
}

type StreamEvent = { type: string; [field: string]: unknown };

/** Server-sent events that arrive together, `delayMs` of simulated time after the previous chunk. */
interface StreamChunk {
  delayMs: number;
  events: StreamEvent[];
}

interface ConsultationResult {
  /** The `content` of the `advisor_tool_result` block. */
  content: object;
  pauseMs: number;
  /** The advisor's entry of `usage.iterations`. A failed consultation has none. */
  iteration?: object;
}

/**
 * A mock of the streaming Messages API for one conversation. The seed determines the workload (turns, token counts
 * and consultations), and the advisor tool's settings in each request determine the billed usage. Running a task
 * again with other settings therefore shows their exact effect on cost.
 */
export class MockMessagesApi {
  private readonly turnCount: number;
  private readonly consultationTurns: number[];
  private readonly executorCache = new PromptCache();
  private readonly advisorCache = new PromptCache();
  private nextTurnIndex = 0;
  private consultationCount = 0;
  /** The current length of the conversation, which is the executor's next prompt. */
  private contextTokens: number;

  constructor(private readonly options: MockMessagesApiOptions) {
    const { scenario, seed, isNewRelease, turnScale = 1 } = options;
    const random = new SeededRandom(seed);
    this.turnCount = Math.ceil(random.nextInteger(scenario.turnCount) * turnScale);
    this.contextTokens = random.nextInteger(scenario.initialPromptTokens);
    this.consultationTurns = scenario.pickConsultationTurns(this.turnCount, random, isNewRelease);
  }

  /**
   * A replacement for the global `fetch`. The clock advances only when a chunk is read (`highWaterMark` is 0), so the
   * instrumentation measures the same delays as it would on a real stream.
   */
  readonly fetch: typeof fetch = async (_url, init) => {
    const chunks = this.generateResponse(JSON.parse(init?.body as string) as MessagesRequest);
    const enqueueNextChunk = (controller: ReadableStreamDefaultController<Uint8Array>): void => {
      const { value: chunk, done } = chunks.next();
      if (done) {
        controller.close();
        return;
      }
      this.options.clock.now += chunk.delayMs;
      controller.enqueue(Buffer.from(chunk.events.map(formatServerSentEvent).join('')));
    };
    return new Response(new ReadableStream({ pull: enqueueNextChunk }, { highWaterMark: 0 }), {
      headers: { 'content-type': 'text/event-stream' },
    });
  };

  /** Generates the response for the next turn. Reordering the calls to `random` changes the demo's data. */
  private *generateResponse(request: MessagesRequest): Generator<StreamChunk> {
    const { scenario, seed } = this.options;
    const turnIndex = this.nextTurnIndex;
    this.nextTurnIndex += 1;
    const random = new SeededRandom(`${seed}/${turnIndex}`);
    const outputTokens = random.nextInteger(scenario.outputTokens);
    const uncappedAdviceTokens = random.nextInteger(scenario.adviceTokens);
    const toolResultTokens = random.nextInteger(scenario.toolResultTokens);
    const outcomeSample = random.nextFloat();

    const advisorTool = request.tools.find(({ name }) => name === 'advisor');
    const hasConsultation = advisorTool !== undefined && this.consultationTurns.includes(turnIndex);
    const isLastTurn = turnIndex === this.turnCount - 1;

    let blockCount = 0;
    const buildBlockEvents = (contentBlock: object, deltas: object[] = []): StreamEvent[] => {
      const index = blockCount;
      blockCount += 1;
      return [
        { type: 'content_block_start', index, content_block: contentBlock },
        ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
        { type: 'content_block_stop', index },
      ];
    };

    // An iteration is one model invocation within the call. A consultation splits the executor's output into two.
    const tokensBeforeAdvice = hasConsultation ? Math.round(outputTokens * OUTPUT_FRACTION_BEFORE_ADVICE) : 0;
    const finalOutputTokens = outputTokens - tokensBeforeAdvice;
    const iterations = [this.runExecutorIteration(hasConsultation ? tokensBeforeAdvice : outputTokens)];
    const message = {
      id: random.nextId('msg'),
      type: 'message',
      role: 'assistant',
      model: request.model,
      content: [],
      usage: { ...iterations[0], output_tokens: 1 },
    };
    const promptReadMs = Math.round(this.contextTokens / EXECUTOR_PROMPT_TOKENS_PER_MS);
    yield {
      delayMs: random.nextInteger(EXECUTOR_BASE_LATENCY_MS) + promptReadMs,
      events: [
        { type: 'message_start', message },
        ...buildBlockEvents({ type: 'text', text: '' }, [{ type: 'text_delta', text: 'Simulated.' }]),
      ],
    };

    if (hasConsultation) {
      const toolUseId = random.nextId('srvtoolu');
      yield {
        delayMs: tokensBeforeAdvice * EXECUTOR_MS_PER_OUTPUT_TOKEN,
        events: buildBlockEvents({ type: 'server_tool_use', id: toolUseId, name: 'advisor', input: {} }),
      };
      const { content, pauseMs, iteration } = this.consultAdvisor(advisorTool, uncappedAdviceTokens, outcomeSample);
      if (iteration) iterations.push(iteration);
      yield {
        delayMs: Math.round(pauseMs),
        events: buildBlockEvents({ type: 'advisor_tool_result', tool_use_id: toolUseId, content }),
      };
      iterations.push(this.runExecutorIteration(finalOutputTokens));
    }

    this.contextTokens += toolResultTokens;
    const toolUseEvents = isLastTurn
      ? []
      : buildBlockEvents({ type: 'tool_use', id: random.nextId('toolu'), name: 'work', input: {} });
    const messageDelta = {
      type: 'message_delta',
      delta: { stop_reason: isLastTurn ? 'end_turn' : 'tool_use' },
      usage: { output_tokens: outputTokens, iterations },
    };
    yield {
      delayMs: finalOutputTokens * EXECUTOR_MS_PER_OUTPUT_TOKEN,
      events: [...toolUseEvents, messageDelta, { type: 'message_stop' }],
    };
  }

  /** Returns the executor's entry of `usage.iterations`, and appends its output to the context. */
  private runExecutorIteration(outputTokens: number): object {
    const promptUsage = this.executorCache.processPrompt(this.contextTokens, '5m', this.options.clock.now);
    this.contextTokens += outputTokens;
    return { type: 'message', ...promptUsage, output_tokens: outputTokens };
  }

  /** @param outcomeSample A random number in [0, 1) that determines failure, the error code and the extra latency. */
  private consultAdvisor(
    tool: ToolDefinition,
    uncappedAdviceTokens: number,
    outcomeSample: number,
  ): ConsultationResult {
    this.consultationCount += 1;
    const errorCode = this.pickErrorCode(tool, outcomeSample);
    if (errorCode) {
      return {
        content: { type: 'advisor_tool_result_error', error_code: errorCode },
        pauseMs: addJitter(ADVISOR_ERROR_LATENCY_MS, outcomeSample),
      };
    }

    const adviceTokens = Math.min(uncappedAdviceTokens, tool.max_tokens ?? Infinity);
    const promptTokens = this.contextTokens + ADVISOR_SYSTEM_PROMPT_TOKENS;
    const cacheTtl = tool.caching ? (tool.caching.ttl ?? '5m') : undefined;
    const promptUsage = this.advisorCache.processPrompt(promptTokens, cacheTtl, this.options.clock.now);
    this.contextTokens += VISIBLE_ADVICE_TOKENS;
    return {
      content: {
        type: 'advisor_redacted_result',
        encrypted_content: 'simulated',
        stop_reason: adviceTokens < uncappedAdviceTokens ? 'max_tokens' : 'end_turn',
      },
      pauseMs:
        addJitter(ADVISOR_BASE_LATENCY_MS, outcomeSample) +
        promptTokens / ADVISOR_PROMPT_TOKENS_PER_MS +
        adviceTokens * ADVISOR_MS_PER_OUTPUT_TOKEN,
      iteration: { type: 'advisor_message', model: tool.model, ...promptUsage, output_tokens: adviceTokens },
    };
  }

  /** Returns undefined if the consultation succeeds. */
  private pickErrorCode(tool: ToolDefinition, outcomeSample: number): string | undefined {
    const { scenario, isNewRelease } = this.options;
    if (this.consultationCount > (tool.max_uses ?? Infinity)) return 'max_uses_exceeded';
    if (outcomeSample >= scenario.getFailureRate(isNewRelease)) return undefined;
    return ERROR_CODES[Math.floor(outcomeSample * 1000) % ERROR_CODES.length];
  }
}

/** Returns a latency from `baseMs` to twice that, for a `sample` in [0, 1). */
function addJitter(baseMs: number, sample: number): number {
  return baseMs + sample * baseMs;
}

function formatServerSentEvent(event: StreamEvent): string {
  return `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
}

import { countPromptTokens, type CallStep } from '../call';
import { asArray, asObject, type JsonObject } from '../util/json';
import { getErrorName, warnOnce } from '../util/warnings';
import { getContentBlocks } from './correlation-keys';

/** How much of its advisor budget a conversation has used. */
export interface BudgetUse {
  conversationId: string;
  /** The number of consultations so far, excluding those that failed with `max_uses_exceeded`. */
  consultations: number;
  /** The advisor's prompt and output tokens so far. */
  advisorTokens: number;
}

export interface BudgetOptions {
  /** The maximum number of consultations in the conversation. */
  maxConsultations?: number;
  /** The maximum number of advisor tokens (prompt and output) in the conversation. */
  maxAdvisorTokens?: number;
  /** Called once, when the conversation first exceeds `maxConsultations` or `maxAdvisorTokens`. */
  onExceeded?: (use: BudgetUse) => unknown;
  /** Once a limit is exceeded, reject further calls with `BudgetExceededError` before they are sent. Default: false. */
  reject?: boolean;
}

export class BudgetExceededError extends Error {
  override readonly name = 'BudgetExceededError';

  constructor(readonly use: BudgetUse) {
    super(
      `Conversation ${use.conversationId} is over its advisor budget: ` +
        `${use.consultations} consultations, ${use.advisorTokens} advisor tokens.`,
    );
  }
}

/** Stored per conversation id, so that the counts carry over from one `withConversation` call to the next. */
export interface BudgetCounters extends BudgetUse {
  /** True once the budget has been reported as exceeded, so that `onExceeded` is called only once. */
  hasNotified: boolean;
}

/** Counts the consultations and advisor tokens of one conversation, and compares them with the limits in `options`. */
export class Budget {
  constructor(
    private readonly options: BudgetOptions,
    private readonly counters: BudgetCounters,
  ) {}

  /**
   * Returns the error with which to reject `request`, if any. It first raises the consultation count to the number in
   * the request's message history, which includes the consultations that other processes made in earlier turns.
   */
  checkRequest(request: JsonObject): Error | undefined {
    this.counters.consultations = Math.max(this.counters.consultations, countConsultations(request));
    if (this.isExceeded() && !this.counters.hasNotified) void this.notifyExceeded();
    return this.options.reject && this.isExceeded() ? new BudgetExceededError(this.getUsage()) : undefined;
  }

  /** Counts the consultations and advisor tokens in `steps`. Returns whether the budget is now exceeded. */
  recordSteps(steps: CallStep[]): boolean {
    for (const { consultation, tokens } of steps) {
      if (!consultation || consultation.outcome === 'max_uses_exceeded') continue;
      this.counters.consultations++;
      if (tokens) this.counters.advisorTokens += countPromptTokens(tokens) + tokens.output;
    }
    if (!this.isExceeded()) return false;
    if (!this.counters.hasNotified) void this.notifyExceeded();
    return true;
  }

  private isExceeded(): boolean {
    const { maxConsultations = Infinity, maxAdvisorTokens = Infinity } = this.options;
    return this.counters.consultations > maxConsultations || this.counters.advisorTokens > maxAdvisorTokens;
  }

  private getUsage(): BudgetUse {
    const { conversationId, consultations, advisorTokens } = this.counters;
    return { conversationId, consultations, advisorTokens };
  }

  /** Calls `onExceeded` synchronously. Never rejects: an error from the callback becomes a warning. */
  private async notifyExceeded(): Promise<void> {
    this.counters.hasNotified = true;
    try {
      await this.options.onExceeded?.(this.getUsage());
    } catch (error) {
      warnOnce(
        'onExceeded',
        `onExceeded threw ${getErrorName(error)}, which was ignored. To stop calls, set reject: true.`,
      );
    }
  }
}

/** Counts the advisor results in a request's message history, excluding `max_uses_exceeded` errors. */
function countConsultations({ messages }: JsonObject): number {
  const blocks = asArray(messages).flatMap(getContentBlocks);
  return blocks.filter(
    (block) => block?.type === 'advisor_tool_result' && asObject(block.content)?.error_code !== 'max_uses_exceeded',
  ).length;
}

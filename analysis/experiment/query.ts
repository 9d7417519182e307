/** Queries the conversations of an experiment, grouped by arm. */
import type { StoreReader } from '../../collector/store/reader';
import { buildFromClause, disablePricing, removeFilters, type QueryContext } from '../query/context';
import { queryRows } from '../query/execute';
import { CONVERSATION_KEY } from '../query/metrics';
import { buildConversationArmsQuery } from '../query/results';

/** One conversation, which is the unit of an experiment. Costs are in USD, and flags are 0 or 1. */
export interface ConversationSample {
  /** The value of the `--pair` tag, or '' if there is none. */
  task: string;
  /** The known cost of the whole conversation, including subagents. */
  cost: number;
  /** 1 if `cost` is a lower bound. */
  isLowerBound: number;
  /** 1 if the conversation used a model that has no price. */
  isUnpriced: number;
  /** 1 if the main agent used only Opus models and made no consultation. */
  isAllOpus: number;
  /** The estimated savings relative to `baseline`. */
  savings: number | null;
  /** The estimated cost on the baseline model. */
  baseline: number | null;
  /** 1 for a success, 0 for a failure, and null if no success flag was reported. */
  success: number | null;
  score: number | null;
  /** The wall-clock duration, or null if it is unknown. */
  wallMs: number | null;
}

interface ArmAssignment {
  conversationsByArm: Map<string, ConversationSample[]>;
  /** The number of conversations that are omitted from `conversationsByArm` because they are in more than one arm. */
  multiArmConversationCount: number;
}

/** The group key for conversations that are in more than one arm. The key of a real arm is never empty. */
const MULTIPLE_ARMS_KEY = '';

const SAMPLE_COLUMNS = [
  'task',
  'cost',
  'isLowerBound',
  'isUnpriced',
  'isAllOpus',
  'savings',
  'baseline',
  'success',
  'score',
  'wallMs',
] satisfies Array<keyof ConversationSample>;

/** `armExpression` and `taskExpression` are String expressions over the row `u`. */
export async function queryConversationsByArm(
  store: StoreReader,
  context: QueryContext,
  armExpression: string,
  taskExpression?: string,
): Promise<ArmAssignment> {
  // One array of tuples per arm is several times faster to return than one row per conversation.
  const sql = `
    SELECT if(length(c.arms) = 1, c.arms[1], '${MULTIPLE_ARMS_KEY}') AS arm,
      groupArray((${SAMPLE_COLUMNS.join(', ')})) AS sampleTuples
    FROM (${buildConversationArmsQuery(context, armExpression, taskExpression)}) AS c
    LEFT JOIN (${buildWallTimeQuery(context, armExpression)}) AS w ON cityHash64(c.conversation) = w.conversationKey
    GROUP BY arm`;
  const rows = await queryRows<{ arm: string; sampleTuples: unknown[][] }>(store, sql);
  const conversationsByArm = new Map(rows.map((row) => [row.arm, row.sampleTuples.map(toConversationSample)]));
  const multiArmConversationCount = conversationsByArm.get(MULTIPLE_ARMS_KEY)?.length ?? 0;
  conversationsByArm.delete(MULTIPLE_ARMS_KEY);
  return { conversationsByArm, multiArmConversationCount };
}

/** @param values In the order of `SAMPLE_COLUMNS`. */
function toConversationSample(values: unknown[]): ConversationSample {
  const sample: Partial<Record<keyof ConversationSample, unknown>> = {};
  SAMPLE_COLUMNS.forEach((column, index) => {
    sample[column] = values[index];
  });
  return sample as ConversationSample;
}

/**
 * Returns the time from the start of each conversation's first call to the end of its last call. A conversation is
 * omitted if any of its calls has an estimated timestamp.
 */
function buildWallTimeQuery(context: QueryContext, armExpression: string): string {
  const experimentRows = buildFromClause('conversation_usage', disablePricing(context), `${armExpression} != ''`);
  const isInExperiment = `${CONVERSATION_KEY} IN (SELECT ${CONVERSATION_KEY} ${experimentRows})`;
  const startMs = 'toUnixTimestamp64Milli(u.time)';
  // `u.calls` is 1 for exactly one step of each call.
  const fromClause = buildFromClause('steps', disablePricing(removeFilters(context)), isInExperiment, 'u.calls = 1');
  return `SELECT ${CONVERSATION_KEY} AS conversationKey,
      toNullable(max(${startMs} + u.duration_ms) - min(${startMs})) AS wallMs
    ${fromClause} GROUP BY conversationKey HAVING NOT max(u.time_estimated)`;
}

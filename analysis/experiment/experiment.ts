/**
 * Analyzes an A/B experiment. Conversations are divided into arms by a dimension, and each arm is compared with the
 * control arm in success rate, score, cost and duration.
 */
import * as z from 'zod';
import type { StoreReader } from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';
import { createQueryContext } from '../query/context';
import { buildDimensionExpression, parseTagDimension } from '../query/dimensions';
import { querySingleRow } from '../query/execute';
import { filterParametersSchema, parseQueryFilter } from '../query/filter';
import { buildUnmatchedResultsQuery, restrictToMainAgent } from '../query/results';
import { compareArms, summarizeArm, type ArmSummary, type ControlComparison } from './comparison';
import { listExperimentNotes } from './notes';
import { queryConversationsByArm } from './query';

export { compareArms, type ControlComparison, type Estimate } from './comparison';
export type { ConversationSample } from './query';

const MAX_ARMS = 50;
const MAX_ARMS_IN_ERROR_MESSAGE = 20;
/** These cannot define arms: each conversation would be its own arm, or would be in one arm per model. */
const UNSUPPORTED_DIMENSIONS = ['conversation', 'model'];

export const experimentRequestSchema = filterParametersSchema.extend({
  /** The dimension whose values are the arms. */
  by: z.string(),
  /** The key of the control arm. */
  control: z.string(),
  /** For a paired experiment, the tag that identifies the task, as `tag:KEY`. */
  pair: z.string().optional(),
});
export type ExperimentRequest = z.infer<typeof experimentRequestSchema>;

export interface Arm extends ArmSummary {
  /** Null for the control arm. */
  againstControl: ControlComparison | null;
}

/** The output of `experiment --json`. The property names, including the nested ones, are public. */
export interface Experiment {
  by: string;
  control: string;
  /** The control arm, followed by the other arms in the order of their keys. */
  arms: Arm[];
  /** The number of conversations that are excluded because they are in more than one arm. */
  inSeveralArms: number;
  /** The number of results whose conversation has no call in the store. */
  unmatchedResults: number;
  notes: string[];
}

export async function runExperiment(
  store: StoreReader,
  request: ExperimentRequest,
  nowMs = Date.now(),
): Promise<Experiment> {
  validateDimensions(request);
  const { by, control, pair } = request;
  const filter = parseQueryFilter(request, nowMs);
  const context = await createQueryContext(store, filter);
  const dimensionExpression = buildDimensionExpression(by, filter.timezone);
  const armExpression = by === 'pair' ? restrictToMainAgent(dimensionExpression) : dimensionExpression;
  const taskExpression = pair === undefined ? undefined : buildDimensionExpression(pair);
  const [{ conversationsByArm, multiArmConversationCount }, { unmatched: unmatchedResultCount }] = await Promise.all([
    queryConversationsByArm(store, context, armExpression, taskExpression),
    querySingleRow<{ unmatched: number }>(store, buildUnmatchedResultsQuery(context)),
  ]);
  const armKeys = [...conversationsByArm.keys()].toSorted();
  validateArms(armKeys, request);

  const controlConversations = conversationsByArm.get(control)!;
  const treatmentKeys = armKeys.filter((key) => key !== control);
  const treatmentArms = treatmentKeys.map((key) => {
    const conversations = conversationsByArm.get(key)!;
    const againstControl = compareArms(conversations, controlConversations, pair !== undefined, treatmentKeys.length);
    return { ...summarizeArm(key, conversations), againstControl };
  });
  const arms = [{ ...summarizeArm(control, controlConversations), againstControl: null }, ...treatmentArms];
  return {
    by,
    control,
    arms,
    inSeveralArms: multiArmConversationCount,
    unmatchedResults: unmatchedResultCount,
    notes: listExperimentNotes(arms, { multiArmConversationCount, unmatchedResultCount }),
  };
}

function validateDimensions({ by, pair }: ExperimentRequest): void {
  if (UNSUPPORTED_DIMENSIONS.includes(by)) {
    throw new InvalidInputError(
      `--by ${by} cannot define experiment arms. Use tag:KEY, version, pair, service or environment.`,
    );
  }
  if (pair !== undefined && !parseTagDimension(pair)) {
    throw new InvalidInputError(`Invalid --pair "${pair}": expected the tag that identifies the task, as tag:KEY.`);
  }
}

function validateArms(armKeys: string[], { by, control }: ExperimentRequest): void {
  if (!armKeys.includes(control)) {
    const hint =
      armKeys.length > 0
        ? `Available values: ${armKeys.slice(0, MAX_ARMS_IN_ERROR_MESSAGE).join(', ')}.`
        : `No conversation has a value for ${by}.`;
    throw new InvalidInputError(`Invalid --control: no conversation has ${by} "${control}". ${hint}`);
  }
  if (armKeys.length > MAX_ARMS) {
    throw new InvalidInputError(
      `--by ${by} has ${armKeys.length} values, but an experiment can have at most ${MAX_ARMS} arms.`,
    );
  }
}

/* Converts the results of a Message Batch, which the API returns as JSON Lines, to calls. */
import type { Call, CallSource, ResponseSummary } from '../call';
import { hashText } from '../util/ids';
import { asIdentifier, asObject, type JsonObject } from '../util/json';
import { MessageReader } from './message-reader';

/** Returns the summary of a request that failed without usage. Its only step is a placeholder. */
export function createFailedResponse(model: string, errorType: string): ResponseSummary {
  return { model, status: 'failed', error: errorType, steps: [{ kind: 'none', model }] };
}

/**
 * Parses one line of a batch's results.
 *
 * @param time The call's estimated start and end, in epoch milliseconds. Results have no timestamps.
 * @returns `undefined` for a cancelled or expired request, which never ran.
 */
export function parseBatchResult(
  line: JsonObject,
  source: CallSource,
  time: number,
  batchId: string,
): Call | undefined {
  const result = asObject(line.result);
  const commonFields = { source, startTime: time, endTime: time, timeEstimated: true, advisorEnabledUnknown: true };
  const requestKey = `${batchId}:${String(line.custom_id)}`;

  if (result?.type === 'errored') {
    const errorBody = asObject(result.error);
    const errorType = asIdentifier(asObject(errorBody?.error)?.type) ?? 'error';
    return {
      ...commonFields,
      response: createFailedResponse('', errorType),
      fallbackId: hashText(asIdentifier(errorBody?.request_id) ?? requestKey),
    };
  }

  const message = asObject(result?.message);
  if (!message) return undefined;
  const reader = new MessageReader();
  reader.readMessage(message);
  const response = { ...reader.toResponseSummary('', '', time), serviceTier: 'batch' };
  return { ...commonFields, response, fallbackId: response.id === undefined ? hashText(requestKey) : undefined };
}

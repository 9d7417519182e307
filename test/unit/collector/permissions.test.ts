// What a sender may write, in both OTLP encodings.
import { describe, expect, test } from 'vitest';
import { decodeJson } from '../../../collector/otlp/json';
import { decodeProtobuf } from '../../../collector/otlp/protobuf';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { buildDroppedCallsSpan } from '../../../instrumentation/export/span-builder';
import { createCall, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { createTextResponse } from '../../support/messages';
import { toProtobuf } from '../../support/protobuf';

function encodeCall(revision: number, id = 'msg_1') {
  return encodeOtlpJson([createCall({ ...createTextResponse(), id })], 'agent', { 'advisorscope.revision': revision });
}

function encodePipelineEvent(kind: string) {
  const span = buildDroppedCallsSpan('exporter', 1, 'reason', REFERENCE_TIME);
  return encodeOtlpJson([], 'agent', {}, [span]).replace('"dropped"', `"${kind}"`);
}

/** Asserts that the only span was rejected, and that no pipeline event reports this as data loss. */
function expectRejection(batch: SpanBatch, expectedMessage: string) {
  expect(batch).toMatchObject({ rejectedCount: 1, steps: [], pipelineEvents: [] });
  expect(batch.firstValidationError).toContain(expectedMessage);
}

describe.each([
  ['JSON', (json: string, batch: SpanBatch) => decodeJson(Buffer.from(json), batch)],
  ['protobuf', (json: string, batch: SpanBatch) => decodeProtobuf(Buffer.from(toProtobuf(json)), batch)],
])('%s', (_, decodeInto) => {
  const decodeAsSender = (json: string) => decodeInto(json, new SpanBatch([], false));
  const decodeAsAdmin = (json: string) => decodeInto(json, new SpanBatch([], true));

  test('revision 0 needs no permission', () => {
    expect(decodeAsSender(encodeCall(0)).steps).toHaveLength(1);
  });

  test('a non-zero revision needs permission for corrections', () => {
    expectRejection(decodeAsSender(encodeCall(1)), '--admin-token');
    expect(decodeAsAdmin(encodeCall(1)).steps).toHaveLength(1);
  });

  test('a revision that a later correction could not exceed is rejected', () => {
    expectRejection(decodeAsAdmin(encodeCall(4_294_967_295)), 'must not exceed the current Unix time');
  });

  test.each(['damaged', 'dead_letter', 'replayed', 'lag'])('a %s event is rejected', (kind) => {
    expectRejection(decodeAsAdmin(encodePipelineEvent(kind)), 'reserved for the collector');
  });

  test.each(['dropped', 'rejected', 'uninstrumented'])(
    'a %s event, which agents or imports send, is accepted',
    (kind) => {
      expect(decodeAsSender(encodePipelineEvent(kind)).pipelineEvents).toMatchObject([{ kind }]);
    },
  );

  test('the ID prefix of unitemised usage is rejected in a message ID and in a call ID', () => {
    const request = encodeCall(0, 'unitemised_1');
    const withoutCallId = request.replaceAll('advisorscope.call.id', 'other.id');
    const withCallIdOnly = withoutCallId.replaceAll('gen_ai.response.id', 'advisorscope.call.id');
    expectRejection(decodeAsAdmin(withoutCallId), 'gen_ai.response.id must not start with "unitemised_"');
    expectRejection(decodeAsAdmin(withCallIdOnly), 'advisorscope.call.id must not start with "unitemised_"');
  });
});

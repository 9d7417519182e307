import { expect, test } from 'vitest';
import type { Call } from '../../../instrumentation/call';
import { decodeEntries, encodeEntryLine, encodeRemovalLine } from '../../../instrumentation/export/journal-format';
import type { SpanData } from '../../../instrumentation/export/span-builder';

const resource = { 'service.name': 'shop' };

// Released versions have written these two lines. They must never change, whatever the properties are called.
const RELEASED_CALL_LINE = `["k",{"resource":{"service.name":"shop"},"call":{
  "reply":{"id":"msg_1","model":"m","status":"incomplete","error":"stream_cut","stopReason":"end_turn",
    "serviceTier":"batch","speed":"fast","geography":"us","webSearches":2,
    "steps":[{"kind":"advisor_message","model":"a",
      "tokens":{"input":1,"output":2,"cacheRead":3,"cacheWrite5m":4,"cacheWrite1h":5},
      "unbilled":true,"resumes":true,"summed":true,"speed":"standard",
      "consultation":{"id":"srvtoolu_1","outcome":"answered","failed":false,"redacted":true,"pause":{"start":11,"end":12}}}]},
  "source":"sdk","start":10,"end":20,"timeEstimated":true,"firstChunk":13,"standIn":"abc","requestModel":"r",
  "server":{"address":"h","port":443},"tags":{"reply":"x"},"offerUnknown":true,"copied":true,"lineage":"start:1",
  "platform":"aws.bedrock","client":"claude-code","attempts":2,
  "advisor":{"model":"a","maxUses":3,"maxTokens":1024,"caching":"5m"},"conversation":{"id":"c","inferred":true},
  "subagent":"s","turn":4,"userTurn":2,"overBudget":true,"parent":{"traceId":"t","spanId":"p","isCallSpan":true}}}]`.replace(
  /\s/g,
  '',
);
const RELEASED_SPAN_LINE =
  '["k",{"resource":{"service.name":"shop"},"span":{"name":"n","start":1,"end":2,"failed":true,"attributes":["a",1],"finishReason":"end_turn"}}]';

const call: Call = {
  response: {
    id: 'msg_1',
    model: 'm',
    status: 'incomplete',
    error: 'stream_cut',
    stopReason: 'end_turn',
    serviceTier: 'batch',
    speed: 'fast',
    geography: 'us',
    webSearchCount: 2,
    steps: [
      {
        kind: 'advisor_message',
        model: 'a',
        tokens: { input: 1, output: 2, cacheRead: 3, cacheWrite5m: 4, cacheWrite1h: 5 },
        unbilled: true,
        resumes: true,
        hasSummedPrompts: true,
        speed: 'standard',
        consultation: {
          id: 'srvtoolu_1',
          outcome: 'answered',
          failed: false,
          redacted: true,
          pause: { start: 11, end: 12 },
        },
      },
    ],
  },
  source: 'sdk',
  startTime: 10,
  endTime: 20,
  timeEstimated: true,
  firstChunkTime: 13,
  fallbackId: 'abc',
  requestModel: 'r',
  server: { address: 'h', port: 443 },
  tags: { reply: 'x' },
  advisorEnabledUnknown: true,
  isForkCopy: true,
  lineage: 'start:1',
  platform: 'aws.bedrock',
  client: 'claude-code',
  attemptCount: 2,
  advisor: { model: 'a', maxUses: 3, maxTokens: 1024, caching: '5m' },
  conversation: { id: 'c', inferred: true },
  subagent: 's',
  turn: 4,
  userTurn: 2,
  overBudget: true,
  parent: { traceId: 't', spanId: 'p', isCallSpan: true },
};
const span: SpanData = { name: 'n', start: 1, end: 2, failed: true, attributes: ['a', 1], finishReason: 'end_turn' };

test.each([
  ['call', RELEASED_CALL_LINE, { resource, call }],
  ['span', RELEASED_SPAN_LINE, { resource, span }],
])('a %s with every property is read and written in the released format', (_, line, entry) => {
  expect(decodeEntries(line)).toStrictEqual([entry]);
  expect(JSON.parse(encodeEntryLine('k', entry))).toStrictEqual(JSON.parse(line));
});

test('a line that holds only a key removes the entry of that key', () => {
  expect(encodeRemovalLine('k')).toBe('["k"]\n');
  expect(decodeEntries(`${RELEASED_CALL_LINE}\n["k"]\n`)).toEqual([]);
});

test('a key that a later version adds does not lose the call', () => {
  const line = RELEASED_CALL_LINE.replace('"source"', '"addedLater":1,"source"');
  expect(decodeEntries(line)).toStrictEqual([{ resource, call }]);
});

// Senders that stall or trickle must not block other senders, grow the collector's memory or prevent its shutdown.
import { once } from 'node:events';
import { connect } from 'node:net';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { LIMITS, MIB } from '../../../common/limits';
import { createCall, encodeOtlpJson } from '../../support/calls';
import { createTextResponse } from '../../support/messages';
import { readPeakMemoryKilobytes, startCollector } from '../../support/processes';

const BODY_BYTES = 16 * MIB;
const INCOMPLETE_HEADERS = 'POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n';
const HEADERS = `${INCOMPLETE_HEADERS}Expect: 100-continue\r\nContent-Length: ${BODY_BYTES}\r\n\r\n`;

let collector: Awaited<ReturnType<typeof startCollector>>;

beforeAll(async () => {
  collector = await startCollector();
});

async function connectSender(headers: string) {
  const socket = connect(Number(new URL(collector.url).port), '127.0.0.1').on('error', () => {});
  onTestFinished(() => void socket.destroy());
  const sender = { socket, response: '' };
  socket.on('data', (chunk) => (sender.response += chunk));
  await new Promise((resolve) => socket.write(headers, resolve));
  return sender;
}

/** Sends `bodyPrefix` once the collector has accepted the headers, and never completes the body. */
async function startIncompleteRequest(bodyPrefix: string | Buffer) {
  const sender = await connectSender(HEADERS);
  if (!sender.response) await once(sender.socket, 'data');
  await new Promise((resolve) => sender.socket.write(bodyPrefix, resolve));
  return sender;
}

function repeatConcurrently<T>(count: number, start: () => Promise<T>) {
  return Promise.all(Array.from({ length: count }, start));
}

/** Asserts that the first attempt succeeds. */
async function expectCallStored(service: string, paddingBytes = 0) {
  const body = encodeOtlpJson([createCall(createTextResponse())], service) + ' '.repeat(paddingBytes);
  expect((await collector.sendTraces(body)).status).toBe(200);
  expect((await collector.fetchReport(`service=${service}`)).calls).toBe(1);
}

test('while 256 senders stall in mid-body, another is served, and one of them gets 429 and is disconnected', async () => {
  const senders = await repeatConcurrently(LIMITS.requestsInFlight, () => startIncompleteRequest('{'));
  await expectCallStored('stalled-bodies');
  await expect
    .poll(() => senders.filter(({ socket }) => socket.destroyed).map(({ response }) => response))
    .toEqual([expect.stringMatching(/429 Too Many Requests.*retry-after: 2/s)]);
});

test('while 256 senders trickle their bodies, another is served', async () => {
  const senders = await repeatConcurrently(LIMITS.requestsInFlight, () => startIncompleteRequest('{'));
  const timer = setInterval(() => senders.forEach(({ socket }) => socket.write(' ')), 20);
  onTestFinished(() => clearInterval(timer));
  await expectCallStored('trickled-bodies');
});

test('while 300 senders stall in their headers, another is served', async () => {
  await repeatConcurrently(300, () => connectSender(INCOMPLETE_HEADERS));
  await expectCallStored('stalled-headers');
});

test('after senders have stalled with 1 GiB in total, a large request is served, and memory is bounded', async () => {
  const initialPeakKilobytes = readPeakMemoryKilobytes(collector);
  const bodyPrefix = Buffer.alloc(BODY_BYTES - 1, ' ');
  for (let senderIndex = 0; senderIndex < 64; senderIndex++) await startIncompleteRequest(bodyPrefix);
  expect((readPeakMemoryKilobytes(collector) - initialPeakKilobytes) * 1024).toBeLessThan(4 * LIMITS.bytesInFlight);
  await expectCallStored('large-bodies', BODY_BYTES);
});

test('SIGTERM ends the collector although senders stall in their headers and their bodies', async () => {
  await connectSender(INCOMPLETE_HEADERS);
  await startIncompleteRequest('{');
  expect((await collector.stop()).code).toBe(0);
});

// Which request gives way when the receiver reaches a limit on requests or bytes in flight.
import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { LIMITS, MIB } from '../../../common/limits';
import { BodyReader } from '../../../server/body-reader';
import { InFlightLimiter, type Reservation } from '../../../server/in-flight-limiter';

function reserveRequests(limiter: InFlightLimiter, requestCount: number, sizeBytes = 0) {
  return Array.from({ length: requestCount }, () => {
    const reservation = limiter.reserveRequest();
    limiter.reserveBytes(reservation, sizeBytes);
    return reservation;
  });
}

function listEvictedIndexes(reservations: Reservation[]) {
  return reservations.flatMap(({ eviction }, index) => (eviction.signal.aborted ? index : []));
}

test('at the request limit, the least recently active incomplete request is evicted', () => {
  const limiter = new InFlightLimiter();
  const reservations = reserveRequests(limiter, LIMITS.requestsInFlight);
  limiter.markBodyComplete(reservations[0]!);
  limiter.reserveBytes(reservations[1]!, 1);

  limiter.reserveRequest();
  expect(listEvictedIndexes(reservations)).toEqual([2]);
  expect(() => limiter.reserveBytes(reservations[2]!, 1)).toThrow('too many requests');
});

test('at the byte limit, only as many requests are evicted as necessary, and their bytes are released once', () => {
  const limiter = new InFlightLimiter();
  const reservations = [...reserveRequests(limiter, 1), ...reserveRequests(limiter, 8, 16 * MIB)];
  reserveRequests(limiter, 1, 32 * MIB);
  expect(listEvictedIndexes(reservations)).toEqual([1, 2]);

  limiter.release(reservations[1]!);
  reserveRequests(limiter, 1, 1);
  expect(listEvictedIndexes(reservations)).toEqual([1, 2, 3]);
});

test.each([
  ['requests', LIMITS.requestsInFlight, 0],
  ['bytes', 1, LIMITS.bytesInFlight],
])('if complete requests reach the limit on %s, a new request gets 429 until one ends', (unit, count, sizeBytes) => {
  const limiter = new InFlightLimiter();
  const reservations = reserveRequests(limiter, count, sizeBytes);
  for (const reservation of reservations) limiter.markBodyComplete(reservation);
  expect(() => reserveRequests(limiter, 1, 1)).toThrow(
    expect.objectContaining({ statusCode: 429, message: expect.stringContaining(`too many ${unit}`) }),
  );

  limiter.release(reservations[0]!);
  expect(reserveRequests(limiter, 1, 1)).toMatchObject([{ sizeBytes: 1 }]);
});

test('a body that arrives one byte at a time is charged for the memory of its chunks', async () => {
  const limiter = new InFlightLimiter();
  const reservation = limiter.reserveRequest();
  const request = Readable.from(Array(100).fill(Buffer.from(' '))) as IncomingMessage;
  expect(await new BodyReader(MIB, limiter).readBody(request, false, reservation)).toHaveLength(100);
  expect(reservation.sizeBytes).toBeGreaterThan(10_000);
});

test('reading the body of a request whose client has disconnected fails instead of waiting', async () => {
  const limiter = new InFlightLimiter();
  const request = new Readable().destroy() as IncomingMessage;
  const body = new BodyReader(MIB, limiter).readBody(request, false, limiter.reserveRequest());
  await expect(body).rejects.toThrow('closed the connection');
});

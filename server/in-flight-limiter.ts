import { LIMITS } from '../common/limits';
import { HttpError } from './http-errors';

/** The part of the in-flight limits that one request uses. */
export interface Reservation {
  sizeBytes: number;
  /** Aborted with `HttpError` 429 if the request is evicted. The request must then stop reading its body. */
  readonly eviction: AbortController;
}

/**
 * Bounds memory use by limiting the ingest requests in flight and the total size of their bodies.
 *
 * At a limit, the request that has waited longest for more of its body is evicted, so a stalled or slow sender cannot
 * block the others. If no such request exists, the reservation throws `HttpError` 429.
 */
export class InFlightLimiter {
  private readonly reservations = new Set<Reservation>();
  /** The requests whose body is incomplete, from the least to the most recently active. */
  private readonly evictableReservations = new Set<Reservation>();
  private sizeBytes = 0;

  reserveRequest(): Reservation {
    if (this.reservations.size >= LIMITS.requestsInFlight) {
      this.evictOrThrow(`too many requests are in flight (the limit is ${LIMITS.requestsInFlight})`, () => true);
    }
    const reservation = { sizeBytes: 0, eviction: new AbortController() };
    this.reservations.add(reservation);
    this.evictableReservations.add(reservation);
    return reservation;
  }

  reserveBytes(reservation: Reservation, sizeBytes: number): void {
    reservation.eviction.signal.throwIfAborted();
    if (this.evictableReservations.delete(reservation)) this.evictableReservations.add(reservation);
    while (this.sizeBytes + sizeBytes > LIMITS.bytesInFlight) {
      this.evictOrThrow(
        `too many bytes are in flight (the limit is ${LIMITS.bytesInFlight})`,
        (candidate) => candidate !== reservation && candidate.sizeBytes > 0,
      );
    }
    this.sizeBytes += sizeBytes;
    reservation.sizeBytes += sizeBytes;
  }

  /** Call when the whole body has arrived. The request is never evicted after that. */
  markBodyComplete(reservation: Reservation): void {
    reservation.eviction.signal.throwIfAborted();
    this.evictableReservations.delete(reservation);
  }

  /** Call when the request has ended. */
  release(reservation: Reservation): void {
    this.evictableReservations.delete(reservation);
    if (this.reservations.delete(reservation)) this.sizeBytes -= reservation.sizeBytes;
  }

  private evictOrThrow(reason: string, isCandidate: (reservation: Reservation) => boolean): void {
    const error = new HttpError(429, `${reason}; retry shortly`);
    const evictedReservation = [...this.evictableReservations].find(isCandidate);
    if (!evictedReservation) throw error;
    this.release(evictedReservation);
    evictedReservation.eviction.abort(error);
  }
}

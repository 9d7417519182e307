import { randomUUID } from 'node:crypto';
import { fromStored, toStored, type StoredFormat } from '../../instrumentation/internal';
import type { StoreReader } from './reader';

export const LEASE_RENEWAL_MS = 5000;
const LEASE_EXPIRY_MS = 3 * LEASE_RENEWAL_MS;
/** How long to wait for the write of another process that found the lease free at the same time. */
const CONTENTION_DELAY_MS = 300;

interface LeaseRecord {
  ownerId: string;
  /** Incremented by every renewal. */
  heartbeatCount: number;
}

const LEASE_FORMAT: StoredFormat<LeaseRecord> = { ownerId: 'holder', heartbeatCount: 'beat' };

/**
 * Lets one collector at a time run a background job. Another process's lease expires when this process has seen its
 * record unchanged for LEASE_EXPIRY_MS, so the clocks of two machines are never compared.
 * Exclusion is best effort: if two processes hold the lease at once, they only duplicate work.
 */
export class Lease {
  private readonly ownerId = randomUUID();
  /** The lease record as last read, and when this process first read that value. */
  private lastRead = { recordJson: '', unchangedSinceMs: 0 };
  private heldUntilMs = -Infinity;

  /** @param getTimeMs A monotonic clock. */
  constructor(
    private readonly store: StoreReader,
    private readonly name: string,
    private readonly getTimeMs = (): number => performance.now(),
  ) {}

  get isHeld(): boolean {
    return this.getTimeMs() < this.heldUntilMs;
  }

  /** Extends the lease, or acquires it if it is free or expired. Call it every LEASE_RENEWAL_MS. */
  async renew(): Promise<void> {
    const startMs = this.getTimeMs();
    const record = await this.readRecord();
    const recordJson = JSON.stringify(record);
    if (recordJson !== this.lastRead.recordJson) this.lastRead = { recordJson, unchangedSinceMs: startMs };
    const wasOwner = record?.ownerId === this.ownerId;
    const isExpired = startMs - this.lastRead.unchangedSinceMs >= LEASE_EXPIRY_MS;
    if (record && !wasOwner && !isExpired) {
      this.heldUntilMs = -Infinity;
      return;
    }

    const renewedRecord: LeaseRecord = { ownerId: this.ownerId, heartbeatCount: (record?.heartbeatCount ?? 0) + 1 };
    await this.store.setMetadata(`lease:${this.name}`, toStored(renewedRecord, LEASE_FORMAT));
    // Of two concurrent acquisitions, the later write wins.
    if (!wasOwner) await new Promise((resolve) => setTimeout(resolve, CONTENTION_DELAY_MS));
    const isOwner = (await this.readRecord())?.ownerId === this.ownerId;
    this.heldUntilMs = isOwner ? startMs + LEASE_EXPIRY_MS : -Infinity;
  }

  async release(): Promise<void> {
    if (this.isHeld) await this.store.setMetadata(`lease:${this.name}`, null);
  }

  private async readRecord(): Promise<LeaseRecord | undefined> {
    const storedRecord = await this.store.getMetadata<object>(`lease:${this.name}`);
    return storedRecord && fromStored(storedRecord, LEASE_FORMAT);
  }
}

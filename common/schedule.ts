import { setTimeout as sleep } from 'node:timers/promises';

/** Limits the delay after a very slow run to this multiple of `intervalMs`. */
const MAX_INTERVAL_MULTIPLIER = 30;

export interface ScheduleOptions {
  /** The minimum delay between the end of one run and the start of the next. */
  intervalMs: number;
  /** The maximum fraction of time, in (0, 1], that is spent running. A slow run is followed by a longer delay. */
  dutyCycle: number;
  signal: AbortSignal;
  /** Called when a run rejects. The schedule continues. */
  onFailure(error: unknown): void;
}

/** Runs `job` immediately and then repeatedly, until `signal` aborts. Runs never overlap. */
export async function runPeriodically(
  job: () => Promise<unknown>,
  { intervalMs, dutyCycle, signal, onFailure }: ScheduleOptions,
): Promise<void> {
  while (!signal.aborted) {
    const startTimeMs = Date.now();
    await job().catch(onFailure);
    const durationMs = Date.now() - startTimeMs;
    const dutyCycleDelayMs = Math.min(durationMs * (1 / dutyCycle - 1), MAX_INTERVAL_MULTIPLIER * intervalMs);
    // sleep() rejects when `signal` aborts.
    await sleep(Math.max(intervalMs, dutyCycleDelayMs), undefined, { signal }).catch(() => {});
  }
}

/** A periodic background job of the collector. */
export interface Job {
  /** Describes the job in log messages. */
  name: string;
  /** See `ScheduleOptions.intervalMs`. */
  intervalMs: number;
  /** See `ScheduleOptions.dutyCycle`. */
  dutyCycle: number;
  /** If set, only the collector that holds this lease runs the job. Otherwise every collector runs it. */
  leaseName?: string;
  run(): Promise<unknown>;
}

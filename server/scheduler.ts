import { setTimeout as sleep } from 'node:timers/promises';
import { Lease, LEASE_RENEWAL_MS } from '../collector/store/lease';
import { compactRollups } from '../collector/store/rollup/compaction';
import type { Store } from '../collector/store/store';
import { groupBy } from '../common/collections';
import { getErrorMessage } from '../common/errors';
import type { Logger } from '../common/logger';
import { runPeriodically, type Job } from '../common/schedule';

const AGGREGATION_INTERVAL_MS = 5000;
const COMPACTION_INTERVAL_MS = 300_000;
const ROLLUP_DUTY_CYCLE = 0.02;
const LEASE_POLL_INTERVAL_MS = 1000;

/** The lease of the jobs that maintain data derived from the calls: the rollups and the advice. */
export const STORE_LEASE_NAME = 'store';

/**
 * Runs the rollup jobs and `additionalJobs` periodically, until `signal` aborts. When several collectors share a store,
 * a job that has a `leaseName` runs only on the collector that holds that lease.
 */
export async function runJobs(store: Store, additionalJobs: Job[], log: Logger, signal: AbortSignal): Promise<void> {
  const jobs = [...createRollupJobs(store, signal), ...additionalJobs];
  const jobsByLeaseName = groupBy(jobs, (job) => job.leaseName);
  await Promise.all(
    [...jobsByLeaseName].map(([leaseName, groupJobs]) =>
      leaseName === undefined
        ? Promise.all(groupJobs.map((job) => scheduleJob(job, log, signal)))
        : runJobsUnderLease(new Lease(store, leaseName), groupJobs, log, signal),
    ),
  );
}

function createRollupJobs(store: Store, signal: AbortSignal): Job[] {
  return [
    {
      name: 'rollup aggregation',
      intervalMs: AGGREGATION_INTERVAL_MS,
      dutyCycle: ROLLUP_DUTY_CYCLE,
      leaseName: STORE_LEASE_NAME,
      run: () => store.refreshRollups(),
    },
    {
      name: 'rollup compaction',
      intervalMs: COMPACTION_INTERVAL_MS,
      dutyCycle: ROLLUP_DUTY_CYCLE,
      leaseName: STORE_LEASE_NAME,
      run: () => compactRollups(store.engine, { signal }),
    },
  ];
}

/** Keeps acquiring or renewing `lease`, and runs `jobs` while it is held. Releases it after `signal` aborts. */
async function runJobsUnderLease(lease: Lease, jobs: Job[], log: Logger, signal: AbortSignal): Promise<void> {
  let shouldRunJobs = true;

  const renewLease = async (): Promise<void> => {
    try {
      await lease.renew();
      shouldRunJobs = lease.isHeld;
    } catch (error) {
      logRetryableFailure(log, 'lease renewal', error);
      // A lease that cannot be written means that the store is failing, which is when alerts matter most.
      shouldRunJobs = true;
    }
  };
  const runRenewalLoop = async (): Promise<void> => {
    // The sleep rejects if `signal` aborts, and `runPeriodically` then returns without a renewal.
    await sleep(LEASE_RENEWAL_MS, undefined, { signal }).catch(() => {});
    await runPeriodically(renewLease, { intervalMs: LEASE_RENEWAL_MS, dutyCycle: 1, signal, onFailure() {} });
  };

  await renewLease();
  await Promise.all([runRenewalLoop(), ...jobs.map((job) => scheduleJob(job, log, signal, () => shouldRunJobs))]);
  await lease.release().catch((error: unknown) => log.warn({ cause: getErrorMessage(error) }, 'lease release failed'));
}

/** Runs `job` periodically until `signal` aborts, and postpones each run until `shouldRun` returns true. */
function scheduleJob(job: Job, log: Logger, signal: AbortSignal, shouldRun = (): boolean => true): Promise<void> {
  const runIfAllowed = async (): Promise<void> => {
    // Skipping the run instead would delay an hourly job by an hour after a crash, whose lease must first expire.
    while (!shouldRun() && !signal.aborted) await sleep(LEASE_POLL_INTERVAL_MS, undefined, { signal }).catch(() => {});
    if (!signal.aborted) await job.run();
  };
  return runPeriodically(runIfAllowed, {
    intervalMs: job.intervalMs,
    dutyCycle: job.dutyCycle,
    signal,
    onFailure: (error) => logRetryableFailure(log, job.name, error),
  });
}

function logRetryableFailure(log: Logger, operationName: string, error: unknown): void {
  log.warn({ cause: getErrorMessage(error) }, `${operationName} failed and will be retried`);
}

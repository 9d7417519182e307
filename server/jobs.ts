import { publishAdvice } from '../analysis/advice/advise';
import type { Channel } from '../analysis/alerts/channels';
import { notifyChannel } from '../analysis/alerts/notify';
import { applyRetention } from '../collector/store/mutations/retention';
import type { Store } from '../collector/store/store';
import type { Job } from '../common/schedule';
import { HOUR_MS } from '../common/time';
import { evaluateAlerts } from './alert-cache';
import { STORE_LEASE_NAME } from './scheduler';

const ADVICE_INTERVAL_MS = 10_000;
const ADVICE_DUTY_CYCLE = 0.005;
const NOTIFICATION_DUTY_CYCLE = 0.5;
const RETENTION_LEASE_NAME = 'retention';

export interface JobOptions {
  channels: Channel[];
  /** If undefined, no data expires. */
  retentionDays?: number;
}

/** Creates the background jobs for advice, alert notifications and retention. `runJobs` adds the rollup jobs. */
export function createJobs(store: Store, { channels, retentionDays }: JobOptions): Job[] {
  const jobs = [createAdviceJob(store), ...channels.map((channel) => createNotificationJob(store, channel))];
  if (retentionDays) jobs.push(createRetentionJob(store, retentionDays));
  return jobs;
}

/** Recomputes the advice that the dashboards show, whenever the store's data has changed. */
function createAdviceJob(store: Store): Job {
  let publishedDataVersion: string | undefined;
  return {
    name: 'advice refresh',
    intervalMs: ADVICE_INTERVAL_MS,
    dutyCycle: ADVICE_DUTY_CYCLE,
    leaseName: STORE_LEASE_NAME,
    async run() {
      const dataVersion = await store.getDataVersion();
      if (dataVersion !== publishedDataVersion) await publishAdvice(store);
      publishedDataVersion = dataVersion;
    },
  };
}

function createNotificationJob(store: Store, channel: Channel): Job {
  return {
    name: `${channel.kind} notification`,
    intervalMs: channel.intervalMs,
    dutyCycle: NOTIFICATION_DUTY_CYCLE,
    // Each kind of channel has its own lease, since collectors that share a store may have different channels.
    leaseName: channel.kind,
    run: async () => notifyChannel(store, channel, await evaluateAlerts(store)),
  };
}

function createRetentionJob(store: Store, retentionDays: number): Job {
  return {
    name: 'deletion of expired calls',
    intervalMs: HOUR_MS,
    dutyCycle: 1,
    leaseName: RETENTION_LEASE_NAME,
    run: () => applyRetention(store, retentionDays),
  };
}
